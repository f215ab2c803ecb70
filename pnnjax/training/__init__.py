"""Train a network under its constraints.

`step` is the compiled update, and `loop` alternates training with evaluation. `epochs` and
`picking` are the two schedules that the loop can follow. `objectives` has the losses.
"""
