"""The files in examples/ do what they say."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import pnnjax

EXAMPLES = Path(__file__).parent.parent / "examples"


def defined_in(name):
    return runpy.run_path(str(EXAMPLES / name))


def test_numpy_alone_rechecks_both_certificates(tmp_path):
    run = pnnjax.train(objective="certificate", depth=2, width=32, evaluations=1)
    run.export(tmp_path / "digits.npz", rows=True)
    reported = run.summary["certificate"], run.summary["randomised_certificate"]
    found = defined_in("recheck.py")["certificates"](tmp_path / "digits.npz")
    np.testing.assert_allclose(found, reported, atol=1e-3)


def test_kernel_ridge_regression_gets_a_certificate():
    found = defined_in("kernel_ridge.py")["found"]
    assert float(found.randomised) < float(found.certificate) < 0.15


@pytest.mark.slow
def test_the_gated_network_learns_and_is_certified():
    run = pnnjax.train(model=f"{EXAMPLES}/gated.py:Gated", epochs=10, evaluations=1)
    assert run.summary["test_error"] < 0.1
    assert run.certify().certificate.kind == "bound"
