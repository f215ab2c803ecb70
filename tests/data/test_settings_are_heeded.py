"""Every data setting is honoured, warned of or refused, and benchmarks are known by their rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from support import fashion_folder

from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.bounds.allowance import allowance
from pnnjax.data import DataSettings, load_split, split_arrays

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"a": RNG.normal(size=200), "y": RNG.integers(2, size=200), "b": 1.5})


def test_a_target_given_twice_is_no_input():
    settings = DataSettings(target="y")
    expected = split_arrays(FRAME, None, settings)
    for x in (FRAME, FRAME.drop(columns="y")):
        split = split_arrays(x, FRAME.y, settings)
        np.testing.assert_equal(split.x, expected.x)
        assert split.warnings == ()
        assert split_arrays(FRAME, FRAME.y, settings, 0, x, FRAME.y).x_test.shape == (200, 2)
    assert split_arrays(FRAME.to_numpy(), FRAME.y, DataSettings(target="2")).x.shape[1] == 2
    with pytest.raises(PnnjaxError, match="names a column with other values"):
        split_arrays(FRAME, 1 - FRAME.y, settings)
    with pytest.raises(PnnjaxError, match="no column 'z'"):
        split_arrays(FRAME, FRAME.y, DataSettings(target="z"))


def test_an_input_that_is_the_label_is_pointed_out():
    assert "column 'y' equals the target" in split_arrays(FRAME, FRAME.y).warnings[0]
    assert split_arrays(FRAME, FRAME.y, DataSettings(ignore=("y",))).warnings == ()


def test_a_test_file_goes_with_arrays(tmp_path):
    FRAME[["a", "b", "y"]][:30].to_csv(tmp_path / "test.csv", index=False, sep=";")
    settings = DataSettings(
        test_data=str(tmp_path / "test.csv"), delimiter=";", assume_independent=True
    )
    for x in (FRAME[["a", "b"]], FRAME[["a", "b"]].to_numpy()):
        split = split_arrays(x, FRAME.y, settings)
        assert (len(split.x), split.warnings) == (200, ())
        np.testing.assert_allclose(split.x_test, FRAME[["a", "b"]][:30])
        np.testing.assert_equal(split.y_test, FRAME.y[:30])
    with pytest.raises(PnnjaxError, match="both x_test and test_data"):
        split_arrays(x, FRAME.y, settings, 0, x, FRAME.y)


@pytest.mark.parametrize(
    "setting",
    [
        {"delimiter": ";"},
        {"header": False},
        {"decimal": "comma"},
        {"text_encoding": "cp1251"},
        {"file_format": "csv"},
        {"skip_lines": (1,)},
        {"test_skip_lines": (1,)},
        {"data_dir": "elsewhere"},
        {"teacher_rows": 10},
        {"drop_unlabelled": True},
    ],
)
def test_a_setting_with_nothing_to_act_on_is_named(setting):
    settings, (name,) = DataSettings(data="wine", **setting), setting
    for split in (load_split(settings), split_arrays(FRAME[["a"]], FRAME.y, settings)):
        (warning,) = split.warnings
        assert warning.startswith(f"{name} = ")


def test_each_format_heeds_its_own_settings(tmp_path):
    (tmp_path / "rows").write_text("".join(f"{j % 2} 1:{j * 17 % 31}.5\n" for j in range(30)))
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    given = {"delimiter": ",", "text_encoding": "ascii", "test_fraction": 0.5}
    (warning,) = load_split(DataSettings(data=str(tmp_path / "rows"), **given)).warnings
    assert warning.startswith("delimiter")
    table = DataSettings(data=str(tmp_path / "rows.csv"), target="y", **given)
    assert load_split(table).warnings == ()
    apart = split_arrays(FRAME[["a"]], FRAME.y, DataSettings(test_fraction=0.5), 0, [[1.0]], [1])
    assert apart.warnings[0].startswith("test_fraction")
    with pytest.warns(PnnjaxWarning, match="delimiter"):
        load_split(DataSettings(data="wine")).encoding.read("wine", DataSettings(delimiter=";"))


def test_the_allowance_goes_by_data_set():
    names = ("fashion-mnist", "mnist", "cifar-10", "digits", None)
    assert [allowance(name) for name in names] == [2**64, 2**16, 2**16, 2**16, 1]
    assert load_split(DataSettings(data="Digits", subset=5)).benchmark == "digits"
    x, y = load_digits(return_X_y=True)
    assert split_arrays(pd.DataFrame(x / 16), y).benchmark == "digits"
    for name, divisor in {"wine": 16, "breast-cancer": 16, "teacher": 16, "diabetes": 256}.items():
        split = load_split(DataSettings(data=name))
        assert (split.benchmark, allowance(name)) == (name, divisor)
        assert split_arrays(split.x[:, ::-1].astype("f4"), split.y).benchmark == name
    for shape in ((8,), (10,), (13,), (30,), (784,), (28, 28), (64,), (32, 32, 3)):
        assert split_arrays(RNG.integers(17, size=(200, *shape)), FRAME.y).benchmark is None


def test_fashion_mnist_is_known_in_any_shape_and_unit():
    split = load_split(DataSettings(data=fashion_folder(), subset=2000))
    assert split.benchmark == "fashion-mnist"
    scaled = (split.x.astype("f4") / 255 - 0.286) / 0.353
    for x in (scaled[:, None], split.x[..., None], split.x.reshape(-1, 784) / 255):
        assert split_arrays(x, split.y).benchmark == "fashion-mnist"


def test_validation_rows_change_neither_the_test_nor_the_reserved_rows():
    x, y = np.arange(1, 501.0)[:, None], np.arange(500) % 2
    plain = split_arrays(x, y)
    split = split_arrays(x, y, DataSettings(validation_fraction=0.25), sample_weight=x[:, 0])
    np.testing.assert_equal((split.x_test, split.reserved), (plain.x_test, plain.reserved))
    np.testing.assert_equal(np.r_[split.x, split.validation.x], plain.x)
    assert len(split.validation.y) == 100
    np.testing.assert_equal(np.r_[split.weight, split.validation.weight], plain.x[:, 0])
