"""Naming a constraint by a string, and checking one against the contract."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest

from pnnjax.constraints import (
    MixedNormBall,
    Rescaling,
    SchattenBall,
    SpectralBall,
    Unconstrained,
    check_constraint,
    resolve_constraint,
)
from pnnjax.errors import PnnjaxError

SOURCE = """
from dataclasses import dataclass

@dataclass(frozen=True)
class Box:
    radius: float

    def project(self, w):
        return w.clip(-self.radius, self.radius)

    def contains(self, w):
        return bool(abs(w).max() <= self.radius)

def no_radius(): ...
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_box.py").write_text(SOURCE)
    (tmp_path / "broken.py").write_text("raise RuntimeError('two\\nlines')")
    yield tmp_path
    sys.modules.pop("own_box", None)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("ball", MixedNormBall(1.5, 3, 2)),
        ("rescale", Rescaling(1.5, 3, 2)),
        ("spectral", SpectralBall(2)),
        ("schatten", SchattenBall(3, 2)),
        ("row-l1", MixedNormBall(1, math.inf, 2)),
        ("mixed(2, inf)", MixedNormBall(2, math.inf, 2)),
        ("none", Unconstrained()),
    ],
)
def test_built_in_names(spec, expected):
    assert resolve_constraint(spec, p=3, radius=2) == expected


@pytest.mark.parametrize("spec", ["own_box:Box", "own_box.py:Box"])
def test_an_import_path_is_called_with_the_radius(folder, spec):
    search_path = list(sys.path)
    box = resolve_constraint(spec, p=2, radius=0.5)
    assert box.project(np.array([[3, -0.25]])).tolist() == [[0.5, -0.25]]
    assert box == resolve_constraint(spec, p=2, radius=0.5)
    assert sys.path == search_path
    check_constraint(box)


def test_an_edited_file_is_read_again(folder):
    assert resolve_constraint("own_box.py:Box", p=2, radius=1).contains(np.ones((1, 1)))
    (folder / "own_box.py").write_text(SOURCE.replace("<=", "< "))
    assert not resolve_constraint("own_box.py:Box", p=2, radius=1).contains(np.ones((1, 1)))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bal", "'bal' is unknown: choose from ball"),
        ("mixed(two,1)", "needs two exponents"),
        ("mixed(0.5,1)", "q = 0.5"),
        ("absent.py:Box", "FileNotFoundError"),
        ("absent:Box", "No module named 'absent'"),
        ("broken.py:Box", "RuntimeError: two lines"),
        ("own_box:Ball", "defines no 'Ball'"),
        ("own_box:no_radius", "take the radius alone"),
        ("math:sqrt", "of type float, not a constraint"),
    ],
)
def test_a_bad_name_gets_one_line(folder, spec, message):
    with pytest.raises(PnnjaxError, match=message) as caught:
        resolve_constraint(spec, p=2, radius=1)
    assert "\n" not in str(caught.value)


def in_box(w):
    return bool(np.abs(w).max() <= 1 + 1e-6)


@dataclass
class Candidate:
    project: Any
    contains: Any = in_box


def shrink_into_box(w):
    return w / jnp.maximum(jnp.abs(w).max(), 1)


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (Candidate(lambda w: w.T), "turned shape"),
        (Candidate(lambda w: w / jnp.abs(w)), "not finite"),
        (Candidate(lambda w: w.clip(-1, 1.01)), "not feasible"),
        (Candidate(jnp.tanh), "not idempotent"),
        (Candidate(lambda w: w.clip(-0.5, 0.5)), "that `contains` accepts"),
        (Candidate(lambda w: np.clip(np.asarray(w), -1, 1)), "failed under jit"),
        (Candidate(shrink_into_box), "not the nearest point"),
        (object(), "not a constraint"),
    ],
)
def test_the_contract_check_names_the_fault(candidate, message):
    with pytest.raises(PnnjaxError, match=message) as caught:
        check_constraint(candidate)
    assert "\n" not in str(caught.value)


def test_the_contract_check_accepts_sound_constraints():
    signs = Candidate(lambda w: jnp.where(w < 0, -1.0, 1.0), lambda w: (np.abs(w) == 1).all())
    for constraint in (MixedNormBall(2, 2, 1), Unconstrained(), signs):
        assert check_constraint(constraint) is None
    assert check_constraint(Candidate(shrink_into_box), nearest=False) is None


class UnitSphere:
    def project(self, w):
        norm = jnp.linalg.norm(w)
        return jnp.where(norm > 0, w / jnp.where(norm > 0, norm, 1), 1 / np.sqrt(w.size))

    def contains(self, w):
        return bool(abs(np.linalg.norm(np.asarray(w, float)) - 1) < 1e-5)


class OrthogonalRows:
    def project(self, w):
        left, _, right = jnp.linalg.svd(w, full_matrices=False)
        return left @ right

    def contains(self, w):
        return np.allclose(w @ w.T, np.eye(len(w)), atol=1e-5)


@pytest.mark.parametrize("kind", [UnitSphere, OrthogonalRows])
@pytest.mark.parametrize("seed", range(3))
def test_sets_that_exclude_zero_pass_unless_their_projection_is_wrong(kind, seed):
    class Skewed(kind):
        def project(self, w):
            near = super().project(w)
            return jnp.where(jnp.abs(near - w).max() < 1e-3, near, near[::-1])

    check_constraint(kind(), seed=seed)
    with pytest.raises(PnnjaxError, match="not the nearest"):
        check_constraint(Skewed(), seed=seed)


def test_a_name_takes_arguments(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from pnnjax.constraints import MixedNormBall\n"
        "def ball(radius, q, times=1): return MixedNormBall(q, 2, times * radius)"
    )
    own = resolve_constraint(f"{tmp_path}/mine.py:ball(inf, times=3)", p=2, radius=2)
    assert (own.q, own.radius) == (np.inf, 6)
    assert resolve_constraint("schatten(1)", p=2, radius=2).p == 1
    with pytest.raises(PnnjaxError, match="check its arguments"):
        resolve_constraint("spectral(1)", p=2, radius=2)
