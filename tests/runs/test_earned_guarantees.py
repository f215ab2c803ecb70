"""What is printed beside a bound, and what a stored run is trusted with."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import SMALL, flags, strict_json

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.estimators import PolynomialClassifier

RNG = np.random.default_rng(0)
NOISE, COINS = RNG.normal(size=(178, 13)), RNG.integers(2, size=178)
ON_ARRAYS = {key: value for key, value in SMALL.items() if key != "data"}
V1 = Path(__file__).parent / "stored/v1/wine"


def edit(folder, old, new):
    file = Path(folder) / "config.toml"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def test_testing_on_the_training_rows_is_warned_of():
    with pytest.warns(PnnjaxWarning, match="178 of the 178 test rows repeat a training row"):
        run = pnnjax.train(NOISE, COINS, x_test=NOISE, y_test=COINS, **ON_ARRAYS)
    assert len(run.summary["warnings"]) == 1
    assert run.summary["certificates"]["held_out"]["value"] == 1


def test_distinct_rows_get_the_assumptions_and_no_warning(cli):
    output = cli("train", *flags(SMALL), "--verbose")[1]
    for phrase in ("independent draws", "lists all the assumptions", "--candidates N", "Baseline"):
        assert phrase in output
    assert pnnjax.load("runs/run").summary["warnings"] == []
    assert pnnjax.load("runs/run").summary["candidates"] == 16  # The allowance on wine.


def test_a_label_among_the_inputs_is_taken_out():
    frame = pd.DataFrame(NOISE).add_prefix("c").assign(y=COINS)
    run = pnnjax.train(frame, frame.y, target="y", **ON_ARRAYS)
    assert run.model.matrices[0].shape[1] == 14
    assert run.summary["test_error"] > 0.25


def test_settings_without_effect_are_warned_of():
    with pytest.warns(PnnjaxWarning) as caught:
        run = pnnjax.train(**SMALL, depth=1, patience=2, delimiter=";")
    assert [str(w.message).split()[0] for w in caught] == ["delimiter", "width", "patience"]
    assert run.summary["warnings"] == [str(w.message) for w in caught]


def test_bound_pays_the_allowance_that_training_pays(cli):
    arguments = ("--depth", 2, "--level", 1, "--outputs", 1, "--json")
    digits = ("--data", "digits", "--rows", 100, "--draws", 0)
    paid = strict_json(cli("bound", *digits, *arguments, "--candidates", 3)[1])
    assert (paid["candidates"], paid["gap"]["printed"]["delta"]) == (3 * 2**16, 0.05)
    sampling = 3 * np.sqrt(np.log(2 * 2 * 3 * 2**16 / 0.05) / 200)
    complexity = paid["complexity"]["printed"]["value"]
    assert paid["gap"]["printed"]["value"] == pytest.approx(4 * complexity + sampling)
    assert strict_json(cli("bound", *arguments)[1])["candidates"] == 1


def test_a_stored_run_keeps_its_divisor(tmp_path, monkeypatch):
    settings = SMALL | {"data": "digits", "subset": 50, "candidates": 3}
    assert pnnjax.train(**settings, out=tmp_path).summary["candidates"] == 3 * 2**16
    monkeypatch.setitem(pnnjax.bounds.allowance.ALLOWANCES, "digits", 2**20)
    assert pnnjax.load(tmp_path).certify().candidates == 3 * 2**16
    (tmp_path / "summary.json").unlink()
    assert pnnjax.train(out=tmp_path, resume=True).summary["candidates"] == 3 * 2**16


def test_a_network_of_one_class_announces_no_certificate(cli):
    x = np.c_[RNG.normal(size=3000), np.ones(3000)]
    np.savez("constant.npz", W1=[[0.0, -1.0]], degrees=[], x=x, y=np.arange(3000) % 10 == 0)
    found = strict_json(cli("certify", "constant.npz", "--json")[1])
    assert found["baseline_error"] == found["train_error"] == 0.1 < found["certificate"] < 0.3
    text = cli("certify", "constant.npz")[1]
    assert "every training sample the same class" in text
    assert "no better than the baseline" in text
    assert "at most" not in text


@pytest.fixture(scope="module")
def without_biases(tmp_path_factory):
    return pnnjax.train(**SMALL, bias=False, out=tmp_path_factory.mktemp("run")).folder


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("degree = 2", "degree = 3", r"degrees? = (\[2, 2\]|4)"),
        ('activation = "power"', 'activation = "relu"', "activation = 'power'"),
        ("depth = 3", "depth = 2", r"widths = \[8, 8\]"),
        ("width = 8", "width = 9", r"widths = \[8, 8\]"),
        ('model = "cascade"', 'model = "ccp"', "do not fit its settings"),
    ],
)
def test_weights_refuse_edited_settings(without_biases, tmp_path, old, new, message):
    shutil.copytree(without_biases, tmp_path / "new")
    shutil.copytree(V1, tmp_path / "old")
    for folder in (tmp_path / "new", tmp_path / "old"):
        edit(folder, old, new)
        with pytest.raises(PnnjaxError, match=message):
            pnnjax.load(folder)
    (tmp_path / "new/summary.json").unlink()
    with pytest.raises(PnnjaxError, match=message):
        pnnjax.load(tmp_path / "new")
    with pytest.raises(PnnjaxError, match=r"were trained with|do not apply"):
        pnnjax.train(out=tmp_path / "new", resume=True)


def test_more_epochs_in_a_finished_runs_file_are_not_passed_over(tmp_path):
    pnnjax.train(**SMALL, out=tmp_path)
    edit(tmp_path, "epochs = 6", "epochs = 60")
    with pytest.raises(PnnjaxError, match=r"finished with epochs = 6.*--init"):
        pnnjax.train(out=tmp_path, resume=True)


def test_a_received_folder_runs_no_code_until_it_is_named(cli, refused):
    pnnjax.train(**SMALL, out="received")
    Path("theirs.py").write_text(
        "from pathlib import Path\nfrom pnnjax.constraints import MixedNormBall\n"
        "Path('ran').touch()\nball = lambda radius: MixedNormBall(2, 2, radius)"
    )
    edit("received", 'constraint = "ball"', 'constraint = "theirs.py:ball"')
    for command in (("train", "--resume", "--out"), ("certify",), ("report",)):
        assert cli(*command, "received")[0] == 0
    assert not Path("ran").exists()
    assert "--constraint theirs.py:ball" in refused("train", "--init", "received")
    Path("received/summary.json").unlink()
    assert "--constraint theirs.py:ball" in refused("train", "--resume", "--out", "received")
    assert not Path("ran").exists()
    assert cli("train", "--resume", "--out", "received", "--constraint", "theirs.py:ball")[0] == 0
    assert Path("ran").exists()


def test_an_estimator_can_pin_its_class():
    def fitted(**settings):
        return PolynomialClassifier(depth=2, width=8, epochs=2, **settings).fit(NOISE, COINS)

    pins = {"constant": 0.6, "split_seed": 5}
    first, second = fitted(**pins), fitted(**pins, objective="certificate", random_state=1)
    np.testing.assert_equal(first.run_.inputs(NOISE), second.run_.inputs(NOISE))
    for name in pins:
        assert f"Give `{name}`" in " ".join(fitted().assumptions_)
        assert f"Give `{name}`" not in " ".join(first.assumptions_)
