"""The map from a raw row to the inputs comes from the reserved rows, and is not fragile."""

import hashlib

import numpy as np
import pandas as pd
import pytest

from pnnjax import PnnjaxError
from pnnjax.data import DataSettings, load_split, split_arrays
from pnnjax.data.encoding import hash_categories
from pnnjax.data.input_map import InputMap
from pnnjax.data.outliers import TargetScale, find_inlier_range
from pnnjax.data.partition import row_order
from pnnjax.evaluation.budget import Budget

ROWS, TEST_ROWS = 400, 80
ORDER = row_order(ROWS, 0)


def table(seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": rng.permutation(ROWS) + 5000,
            "a": np.where(rng.random(ROWS) < 0.1, np.nan, rng.normal(size=ROWS).round(3)),
            "dose": np.where(rng.random(ROWS) < 0.05, rng.uniform(1, 2, ROWS).round(3), 0),
            "price": [f"${price}" for price in rng.integers(1, 99, ROWS)],
            "soil": rng.choice(["clay", "sand"], ROWS),
            "site": np.char.add("s", rng.integers(70, size=ROWS).astype(str)),
            "name": [f"person {j}" for j in rng.permutation(ROWS)],
            "empty": None,
            "y": rng.choice(["no", "yes"], ROWS),
        }
    ).astype(object)


def whole_map(split):
    return split.reserved, split.encoding.columns, InputMap.fit(split, p=2).to_dict()


@pytest.mark.parametrize("as_file", [True, False])
def test_no_other_row_has_a_say_in_the_map(as_file, load):
    def fitted(frame):
        return load(frame.to_csv(index=False)) if as_file else split_arrays(frame, None)

    frame, other = table(), table(1)
    expected = whole_map(fitted(frame))
    reserved = ORDER[TEST_ROWS : TEST_ROWS + expected[0]]
    # Each of these would have changed a rule that was read from all the rows.
    other = other.assign(id=7, a=1e9, price=3, name="the same", empty=1.5)
    other = other.assign(soil=[f"kind {j}" for j in range(ROWS)], site="s0").astype(object)
    other.loc[reserved] = frame.loc[reserved]
    assert whole_map(fitted(other)) == expected


def test_a_new_row_is_encoded_as_a_counted_one_was():
    frame = table()
    split = split_arrays(frame, None)
    alone = [split.encoding.encode(frame.iloc[[row]]) for row in ORDER[TEST_ROWS:][-40:]]
    np.testing.assert_equal(np.concatenate(alone), split.x[-40:])


def test_a_rare_value_has_a_code_of_its_own_in_any_spelling():
    encoding = split_arrays(table(), None).encoding
    sites = ["São Paulo", "sao-paulo", "Lima", None]
    x = encoding.encode(table()[:4].assign(site=sites))
    codes, is_other = x[:, encoding.code_signs], x[:, encoding.names.index("site=(other)")]
    np.testing.assert_allclose(codes @ codes[0], [1, 1, 0, 0], atol=0.35)
    assert is_other.tolist() == [1, 1, 1, 0] and not codes[3].any()


def test_codes_never_change():
    bits = f"{int(hashlib.shake_128(b'lima').hexdigest(2), 16):016b}"
    assert hash_categories(["lima"], 16).tolist() == [[2 * int(bit) - 1 for bit in bits]]


def test_a_declared_list_is_known_in_advance_and_a_frames_categories_are_not(write):
    rows = "".join(f"{j % 7},{'rare' if j == 1 else 'ab'[j % 2]},{j % 3}\n" for j in range(90))
    head = "@relation r\n@attribute n real\n@attribute k {a,b,rare,unseen}\n@attribute y real\n"
    declared = load_split(DataSettings(data=write(f"{head}@data\n{rows}", "t.arff")))
    assert declared.encoding.columns[1].categories == ("a", "b", "rare", "unseen")
    frame = table().astype({"name": "category"})
    assert split_arrays(frame, None).encoding.columns[6].categories == ()


@pytest.mark.parametrize("ignore", [(), ("2",)])
def test_a_sparse_files_width_comes_from_the_reserved_rows(write, ignore):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(ROWS, 3)), rng.integers(2, size=ROWS)
    maps = []
    for row, index in ((0, None), (ORDER[0], 9), (ORDER[-1], 9), (ORDER[0], 2000)):
        lines = [f"{label} 1:{a} 2:{b} 5:{c}" for (a, b, c), label in zip(x, y, strict=True)]
        lines[row] += f" {index}:1" if index else ""
        split = load_split(DataSettings(data=write("\n".join(lines), "rows.svm"), ignore=ignore))
        maps.append((split.reserved, InputMap.fit(split, p=2).to_dict()))
    assert all(each == maps[0] for each in maps)


def test_other_rows_may_only_refuse_a_type(load, refusal):
    frame = table().assign(doors=np.arange(ROWS) % 3 + 2).astype(object)
    frame.loc[ORDER[-60:], "doors"] = "5more"
    text = frame.to_csv(index=False)
    assert "--categorical 'doors'" in refusal(load, text, target="y")
    assert load(text, target="y", categorical=("doors",)).encoding.columns[-1].kind == "category"
    frame.loc[ORDER[TEST_ROWS], "a"] = "tpyo"
    line = ORDER[TEST_ROWS] + 2
    assert f"line {line}, column 'a'" in refusal(load, frame.to_csv(index=False), target="y")


def test_the_reserve_grows_until_each_column_has_a_spread_and_no_further_than_a_quarter():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(ROWS, 2)), rng.integers(2, size=ROWS)
    assert split_arrays(x, y).reserved == 32
    dose = np.zeros(ROWS)
    assert split_arrays(np.c_[x, dose], y).reserved == 80
    dose[ORDER[TEST_ROWS + np.array([3, 35, 45])]] = 1, 2, 3
    grown = split_arrays(np.c_[x, dose], y)
    assert grown.reserved == split_arrays(pd.DataFrame(np.c_[x, dose]), y).reserved == 50
    assert split_arrays(x, dose, DataSettings(task="regression")).reserved == 50
    assert split_arrays(np.c_[x, dose], y, DataSettings(reserved=10)).reserved == 10
    again = split_arrays(np.c_[x, dose], y, DataSettings(reserved=grown.reserved))
    assert again.fingerprint() == grown.fingerprint()


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("reserved", [None, 1, 10])
@pytest.mark.parametrize("share", [0, 0.004, 0.03, 1])
def test_the_inputs_do_not_depend_on_a_columns_unit_or_origin(task, reserved, share):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(ROWS, 2)), (rng.random(ROWS) < share) * rng.uniform(1, 2, ROWS)]
    settings, y = DataSettings(task=task, reserved=reserved), rng.integers(2, size=ROWS)

    def inputs(unit, origin):
        split = split_arrays(x * [1, 1, unit] + [0, 0, origin], y, settings)
        return InputMap.fit(split, p=2).apply(np.r_[split.x, [[0, 0, 1.5 * unit + origin]]])

    for unit, origin in ((1e-9, 0), (1e12, 0), (1.8, 32)):
        np.testing.assert_allclose(inputs(unit, origin), inputs(1, 0), atol=1e-5)


def test_a_column_that_no_reserved_row_of_a_sparse_table_has_is_still_an_input():
    rng = np.random.default_rng(0)
    split = split_arrays(np.eye(90)[rng.integers(90, size=ROWS)], rng.integers(2, size=ROWS))
    inputs = InputMap.fit(split, p=2).apply(np.eye(90))
    assert not split.x[: split.reserved].any(axis=0).all() and len(np.unique(inputs, axis=0)) == 90


@pytest.mark.parametrize("features", ["none", "raw"])
@pytest.mark.parametrize("wild", [30, -999, 1e300])
def test_one_wild_cell_changes_the_other_rows_inputs_little(wild, features):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(ROWS, 3)), rng.normal(size=ROWS)
    spoilt = x.copy()
    spoilt[ORDER[TEST_ROWS], 0] = wild
    clean, found = (InputMap.fit(split_arrays(v, y), p=2, features=features) for v in (x, spoilt))
    np.testing.assert_allclose(found.apply(x), clean.apply(x), atol=0.03)


def test_a_few_wild_cells_among_many_reserved_rows_are_found_too():
    noise = np.random.default_rng(0).normal(size=160)
    assert find_inlier_range(np.r_[noise, 999, 9999, -999][:, None])[1, 0] < 20
    assert TargetScale.fit(np.r_[noise, [9999] * 3], True).scale == pytest.approx(noise.std())


def test_a_long_tail_is_not_wild_and_a_frequent_marker_is():
    rng = np.random.default_rng(0)
    tails = np.exp(rng.normal(size=(1000, 20)))
    assert np.mean(find_inlier_range(tails)[1] > tails.max(axis=0)) >= 0.9
    marked = np.where(rng.random((200, 1)) < 0.15, -999, rng.normal(size=(200, 1)))
    assert -20 < find_inlier_range(marked)[0, 0] < -4
    clusters = rng.normal(size=(200, 1)) + np.where(rng.random((200, 1)) < 0.15, 100, 0)
    assert find_inlier_range(clusters)[1, 0] > clusters.max()


def test_a_target_keeps_its_scale_beside_a_wild_cell_and_far_from_zero():
    noise = np.random.default_rng(0).normal(size=50)
    for targets in (np.r_[noise, 1e6], 1e15 + noise):
        assert TargetScale.fit(targets, True).scale == pytest.approx(noise.std(), rel=0.05)
    assert TargetScale.fit(np.array([0.1 + 0.2, 0.3] * 9), True).range is None


def test_the_task_and_the_classes_come_from_the_training_rows():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(ROWS, 2)), rng.integers(2, size=ROWS) * 2.0
    y[ORDER[0]] = 0.5
    split = split_arrays(x, y)
    assert (split.encoding.classes, split.y_test[0]) == ((0, 2), 2)
    assert Budget(0.05, split.provenance).share("train") == 0.05
    y[ORDER[-1]] = 1
    rare = Budget(0.05, split_arrays(x, y).provenance)
    assert "--classes" in rare.share("train").reason
    assert rare.share("picked") == rare.share("test") == 0.05
    assert split_arrays(x, y, DataSettings(classes="0,1,2")).provenance.no_norm_bounds is None
    y[ORDER[-1]] = 0.7
    assert "--task regression" in Budget(0.05, split_arrays(x, y).provenance).share("picked").reason
    for whole in (rng.poisson(8, ROWS), rng.integers(26, size=ROWS), rng.binomial(20, 0.6, ROWS)):
        undecided = split_arrays(x, whole)
        assert (undecided.tasks_open, undecided.provenance.no_training_bounds) == (2, None)
    assert split_arrays(x, rng.integers(10, size=ROWS)).tasks_open == 1
    assert split_arrays(x, y, DataSettings(task="regression")).provenance.no_training_bounds is None
    with pytest.raises(PnnjaxError, match="fell among the test rows"):
        split_arrays(x, np.arange(ROWS) == ORDER[0])


@pytest.mark.parametrize("pattern", ["{:.1f}K", "{:.0f} kg", "${:.2f}M", "{:.1f}°C"])
def test_numbers_with_a_suffix_are_not_taken_for_categories(pattern, load, refusal):
    amounts = np.random.default_rng(0).uniform(10, 99, ROWS)
    text = table().assign(site=[pattern.format(amount) for amount in amounts]).to_csv(index=False)
    assert "'site' holds numbers with a suffix" in refusal(load, text)
    assert load(text, categorical=("site",)).encoding.columns[5].kind == "category"


def test_seats_are_categories_and_a_date_is_no_list_of_numbers(load):
    rng = np.random.default_rng(0)
    seats = [f"{rng.integers(1, 9)}{rng.choice(list('ABCDEF'))}" for _ in range(ROWS)]
    days = pd.Timestamp("2012-01-01") + pd.to_timedelta(rng.integers(4000, size=ROWS), "D")
    split = load(table().assign(site=seats, name=days.strftime("%b %d, %Y")).to_csv(index=False))
    assert split.encoding.columns[5].kind == "category" and not split.warnings


def test_a_table_that_pandas_saved_again_and_again_loses_each_index(load, write):
    frame = table()[["a", "soil", "y"]]
    plain = load(frame.to_csv(index=False)).fingerprint()
    for _ in range(3):
        frame = pd.read_csv(write(frame.to_csv(), "saved.csv"))
    assert "Unnamed: 0.1" in frame and load(frame.to_csv()).fingerprint() == plain
