"""Time 16 seeds on digits as one sweep, and as 16 separate commands."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDS = list(range(16))
# A compilation cache left on would be a different experiment.
environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "pnnjax", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    (folder / "seeds.toml").write_text(f"[grid]\nseed = {SEEDS}")
    together = seconds("sweep", folder / "seeds.toml", "--out", folder / "sweep")
    apart = sum(seconds("train", "--seed", seed, "--out", folder / str(seed)) for seed in SEEDS)
print(f"16 commands: {apart:.0f} s. One sweep: {together:.0f} s, {apart / together:.1f}× sooner.")
