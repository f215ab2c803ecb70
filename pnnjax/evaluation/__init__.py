"""Measure one network on some rows: its errors, its generalization gap, and every bound.

The trainer, `pnnjax.evaluate`, `pnnjax.evaluator` and every kind of `certify` use this package.

- `problem` holds the rows, and `budget` decides whether they allow a bound, and at which δ.
- `snapshot` runs the network on the rows once, and shares the outputs.
- `gap` turns the outputs into the gap and the bounds that hold for a whole class of networks.
- `certificates` has the bounds that hold for one trained classifier, and `guarantees` runs them.
- `measure` collects all of this as `Measurements`, which `records` writes as a dictionary.
"""
