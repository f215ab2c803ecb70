"""From a user's settings to finished runs: `pnnjax.train` and `pnnjax.sweep`.

`request` gathers what was asked for, `defaults` makes every automatic choice, and `launch` joins a
run to its folder. `train` and `sweep` then hand it to the training loop.
"""
