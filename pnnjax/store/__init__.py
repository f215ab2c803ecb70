"""What pnnjax writes to disk and reads back: settings, runs, checkpoints and exports.

- `config` has the settings, and `spec` all that was decided for a run before training.
- `folder` and `checkpoints` write a run's files, and `loading` opens them as a `Run`.
- `export` reads and writes the single file that predicts and certifies.
- `migrate` alone knows about earlier formats.

docs/formats.md describes the files. Opening a run and predicting with it import no JAX.
"""
