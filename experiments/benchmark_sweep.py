"""Time 16 seeds on digits as one sweep, and as 16 separate commands."""

import tempfile
from pathlib import Path

from processes import command

SEEDS = list(range(16))

with tempfile.TemporaryDirectory() as name:
    folder, cache = Path(name), Path(name, "cache")
    (folder / "seeds.toml").write_text(f"[grid]\nseed = {SEEDS}")
    together = command("sweep", folder / "seeds.toml", "--out", folder / "sweep").seconds
    runs = (command("train", "--seed", s, "--out", folder / str(s), cache=cache) for s in SEEDS)
    apart = sum(cost.seconds for cost in runs)
print(f"16 commands: {apart:.0f} s. One sweep: {together:.0f} s, {apart / together:.1f}× sooner.")
