import pickle
from pathlib import Path

import numpy as np
import pytest
from support import strict_json

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 2))
MINIMAL = {
    "W1": np.eye(2),
    "W2": [[1.0, -1.0]],
    "degrees": [2],
    "x": X,
    "y": X[:, 0] ** 2 > X[:, 1] ** 2,
}


def test_anybodys_weights_are_certified_and_the_assumptions_stated(cli):
    np.savez("theirs.npz", **MINIMAL)
    found = strict_json(cli("certify", "theirs.npz", "--json")[1])
    stricter = strict_json(cli("certify", "theirs.npz", "--json", "--delta", "1e-6")[1])
    assert (found["delta"], stricter["delta"], found["train_error"]) == (0.05, 1e-6, 0)
    assert found["log_tensor_norm"] == pytest.approx(np.log(2) / 2)
    assert 0 < found["certificate"] < stricter["certificate"] < 0.35
    text = cli("certify", "theirs.npz")[1]
    for phrase in ("independent", "preprocessing", "no activation: power was assumed", "at most"):
        assert phrase in text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"W1": np.full((2, 2), np.nan)}, "W1 holds NaN"),
        ({"W1": np.eye(2) * 1j}, "complex"),
        ({"W2": np.ones((1, 3))}, "do not chain"),
        ({"W4": np.ones((1, 1))}, "holds W4"),
        ({"b1": np.ones(2)}, "holds b1"),
        ({"activation": "relu"}, "activation t^k"),
        ({"activation": "tanh"}, "'tanh' is unknown"),
        ({"degrees": [2.5]}, "degree 2.5"),
        ({"degrees": []}, "0 degrees"),
        ({"y": np.full(3000, 2)}, "label 2"),
        ({"y": np.full(3000, -1)}, "label -1"),
        ({"y": np.full(3000, 0.5)}, "label 0.5"),
        ({"y": np.zeros(5)}, "3000 rows"),
        ({"x": np.full((3000, 2), np.inf)}, "infinite"),
        ({"x": np.ones((3000, 3))}, "3 columns"),
        ({"x_test": X}, "y_test"),
        ({"x": None}, "lacks x"),
        ({"delta_divisor": 0.5}, "0.5"),
        ({"format_version": 99}, "upgrade pnnjax"),
        ({"model": "rnn"}, "'rnn' is unknown"),
    ],
)
def test_bad_exports_are_refused(refused, changes, message):
    np.savez("bad.npz", **{k: v for k, v in (MINIMAL | changes).items() if v is not None})
    assert message in refused("certify", "bad.npz")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_damaged_and_pickled_files_are_refused(refused):
    np.savez("whole.npz", **MINIMAL)
    whole = Path("whole.npz").read_bytes()
    Path("cut.npz").write_bytes(whole[:2000])
    Path("flipped.npz").write_bytes(whole[:5000] + b"\xff" * 8 + whole[5008:])
    Path("pickle.npz").write_bytes(pickle.dumps(Trap()))
    np.savez("object.npz", **MINIMAL | {"y": np.array([Trap()])})
    for name in ("cut", "flipped", "pickle"):
        assert "damaged" in refused("certify", f"{name}.npz")
    assert "pickled" in refused("certify", "object.npz")
    assert "does not exist" in refused("certify", "absent.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    "stray",
    [
        {"fc1.bias": np.ones(2)},
        {"intercept": 0.5},
        {"layers.0.gamma": np.ones(2)},
        {"V": np.eye(2, dtype=int)},
    ],
)
def test_unknown_keys_that_could_be_weights_are_refused(refused, stray):
    np.savez("theirs.npz", **MINIMAL, **stray, author="someone")
    assert f"holds {next(iter(stray))} (and the unknown author)" in refused("certify", "theirs.npz")


def test_other_unknown_keys_are_named(cli):
    np.savez("theirs.npz", **MINIMAL, epoch=3, losses=np.ones(50), classes=[0, 1], note="text")
    assert "ignored: epoch, losses, classes, note." in cli("certify", "theirs.npz")[1]
