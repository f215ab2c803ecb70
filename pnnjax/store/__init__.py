"""What pnnjax writes to disk and reads back: settings, runs, checkpoints and exports.

docs/formats.md describes the files. Only `migrate` knows about earlier formats. Opening a run and
predicting with it import no JAX.
"""
