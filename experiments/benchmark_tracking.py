"""What tracking the certificates adds to a default `pnnjax train`, within one run of it.

Any arguments are passed on, such as --data fashion-mnist.
"""

import sys
import tempfile
import time
from importlib import import_module
from typing import Any

began, spent = time.perf_counter(), 0.0
# Imported after the clock has started, as a user waits for the imports too.
guarantees = import_module("pnnjax.evaluation.guarantees")
untimed = guarantees.run_certificates


def timed(*arguments: Any, **options: Any) -> Any:
    global spent
    start = time.perf_counter()
    record = untimed(*arguments, **options)
    spent += time.perf_counter() - start
    return record


guarantees.run_certificates = timed
with tempfile.TemporaryDirectory() as folder:
    import_module("pnnjax.cli").main(["train", "--out", folder, *sys.argv[1:]])
rest = time.perf_counter() - began - spent
print(f"Certificates add {spent:.1f} s to the other {rest:.1f} s: {spent / rest:.0%}.")
