"""The checks of what the bounds assume, on rows from every kind of source."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pnnjax import PnnjaxError
from pnnjax.data import DataSettings, load_split, split_arrays, streamed
from pnnjax.data.provenance import Provenance
from pnnjax.data.repeats import row_keys
from pnnjax.utils import blocks

RNG = np.random.default_rng(0)
ROWS = 1500
X, Y = RNG.normal(size=(ROWS, 3)), RNG.integers(3, size=ROWS)
ORDER = np.arange(ROWS)

# A further column, and what must be found in it. The first thousand rows alone would mislead.
COLUMNS = {
    "noise": (RNG.normal(size=ROWS), None),
    "target": (Y, "equals the target"),
    "target renamed": (np.array([7.5, -1, 3])[Y], "equals the target"),
    "target at first": (np.where(ORDER < 1200, Y, 0), None),
    "time": (1.7e9 + np.cumsum(RNG.integers(1, 99, ROWS)), "rises steadily"),
    "countdown by days": (-(ORDER // 150), "falls steadily"),
    "in order at first": (np.where(ORDER < 1000, ORDER, RNG.integers(9, size=ROWS)), None),
    "shuffled numbers": (RNG.permutation(ROWS), "shuffled row numbers"),
    "numbers but for one": (np.maximum(RNG.permutation(ROWS), 1), None),
}


def findings(split):
    return " ".join(split.provenance.failed_checks)


@pytest.mark.parametrize("name", COLUMNS)
def test_every_source_gets_the_same_findings(name, tmp_path, monkeypatch):
    values, expected = COLUMNS[name]
    x = np.c_[X, values]
    np.save(tmp_path / "table.npy", np.c_[x, Y])
    np.savez(tmp_path / "apart.npz", x=x, y=Y)

    def from_each_source():
        files = [load_split(DataSettings(data=str(file))) for file in sorted(tmp_path.iterdir())]
        return [*files, *(split_arrays(form(x), Y) for form in (np.array, sparse.csr_array))]

    held = from_each_source()
    monkeypatch.setattr(streamed, "MAX_HELD_BYTES", 1000)
    monkeypatch.setattr(blocks, "_MAX_ENTRIES", 700)
    for split, in_memory in zip(from_each_source(), held, strict=True):
        assert split.provenance == in_memory.provenance == held[0].provenance
        assert split.fingerprint() == in_memory.fingerprint()
    for split in (held[0], split_arrays(pd.DataFrame(x), Y)):
        assert (expected in findings(split)) if expected else not findings(split)
    assert not expected or "olumn 4" in findings(held[0])


def test_a_row_number_is_told_from_all_of_a_streamed_table(tmp_path, monkeypatch):
    monkeypatch.setattr(streamed, "MAX_HELD_BYTES", 1000)
    np.save(tmp_path / "rows.npy", np.c_[ORDER, X, Y])
    with pytest.raises(PnnjaxError, match="column 1 counts along with the rows"):
        load_split(DataSettings(data=str(tmp_path / "rows.npy")))
    split = load_split(DataSettings(data=str(tmp_path / "rows.npy"), ignore=("1",)))
    assert (split.x.shape[1], findings(split)) == (3, "")


@pytest.mark.parametrize(
    "pattern", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y", "%d-%b-%Y", "%b %d, %Y", "%a %d %B"]
)
def test_dates_that_are_read_as_categories_are_checked_for_their_order(pattern):
    days = pd.date_range("2024-01-20", periods=30).strftime(pattern).repeat(ROWS // 30)
    frame = pd.DataFrame(X).assign(day=days)
    assert "'day' holds dates" in findings(split_arrays(frame, Y))
    assert not findings(split_arrays(frame.sample(frac=1, random_state=0), Y))
    assert not findings(split_arrays(frame, Y, DataSettings(ignore=("day",))))


def test_a_text_column_or_a_real_one_may_equal_the_target():
    frame = pd.DataFrame(X).assign(ward=np.array(["a", "b", "c"])[Y])
    assert "'ward' equals the target" in findings(split_arrays(frame, Y))
    assert "column 2 equals the target" in findings(split_arrays(X, X[:, 1]))
    assert not findings(split_arrays(X, X[:, 1] ** 2))


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_copies_fail_from_two_percent_on(shape):
    x = RNG.normal(size=(ROWS, *shape))
    for copies, fails in ((10, False), (100, True)):
        x[:copies] = x[-copies:]
        assert ("repeat" in findings(split_arrays(x, Y))) == fails


def test_the_test_rows_that_were_seen_are_those_that_equal_another_part():
    settings = DataSettings(validation_fraction=0.2, subset=600)
    x_test = np.r_[RNG.normal(size=(50, 3)), X]
    split = split_arrays(X, Y, settings, 0, x_test, np.r_[Y[:50], Y])
    used = {row.tobytes() for row in np.r_[split.x, split.validation.x]}
    expected = [j for j, row in enumerate(x_test) if row.tobytes() in used]
    assert list(split.provenance.seen_test_rows) == expected
    assert len(expected) == 600 + 150 + 300


def test_keys_go_by_value_and_never_change():
    rows = np.array([[0.0, 2.0], [-0.0, 2.0], [2.0, 0.0]])
    first, same, other = row_keys(rows).tolist()
    assert first == same == row_keys(np.uint8([[0, 2]]))[0] != other
    assert first == 9570355947486838784
    thin = np.r_[rows, np.zeros((1, 2))]
    streamed_rows = streamed.StreamedRows(sparse.csr_array(thin), np.arange(4))
    np.testing.assert_equal(row_keys(streamed_rows), row_keys(thin))


@pytest.mark.parametrize("values", [Y * 2.0, np.array(["a", "b", "c"], object)[Y]], ids=["n", "t"])
def test_a_few_gaps_do_not_hide_a_copy_of_the_target(values):
    frame = pd.DataFrame(X).assign(leak=values)
    frame.loc[::50, "leak"] = None
    assert "'leak' equals the target" in findings(split_arrays(frame, Y))


def test_copies_among_the_test_rows_count_once():
    copies = np.arange(400) % 20
    split = split_arrays(X, Y, None, 0, RNG.normal(size=(20, 3))[copies], Y[copies])
    assert split.provenance.seen_test_rows == tuple(range(20, 400)) and not findings(split)


def test_rows_are_compared_as_they_were_given(tmp_path):
    frame = pd.DataFrame(np.where(RNG.random(X.shape) < 0.1, np.nan, X))
    keys = (split_arrays(frame, Y, DataSettings(test_fraction=0), seed).keys for seed in (0, 1))
    np.testing.assert_equal(*map(np.sort, keys))
    pairs = pd.DataFrame({"site": (ORDER // 5).astype(str), "crop": (ORDER % 5).astype(str)})
    assert split_arrays(pairs, Y).provenance == Provenance()
    lines = (f"{X[i, 0]} {i + 1}:1\n" for i in RNG.permutation(ROWS))
    (tmp_path / "rows.svm").write_text("".join(lines))
    assert load_split(DataSettings(data=str(tmp_path / "rows.svm"))).provenance == Provenance()


SPELLINGS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d%b%Y", "%b %d, %Y", "%A, %d %B %Y", "%Y%m%d"),
    *("%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%m/%Y", "%Y-%m", "%b%y", "%b-%y", "%B %Y", "%Y%m"),
    *("%YM%m", "%G-W%V", "%Y", "%Y_%m_%d", "%Y %m %d", "%m/%d", "%d.%m."),
]


@pytest.mark.parametrize("pattern", SPELLINGS)
def test_a_series_is_found_in_any_spelling_even_if_its_column_is_left_out(pattern, load):
    frame = pd.DataFrame(X).add_prefix("x")
    frame = frame.assign(when=pd.date_range("2019-08-02", periods=ROWS).strftime(pattern), y=Y)
    for ordered in (frame, frame[::-1]):
        assert "'when' holds dates" in findings(load(ordered.to_csv(index=False)))
    shuffled = frame.sample(frac=1, random_state=0).to_csv(index=False)
    assert "holds dates" not in findings(load(shuffled))


def test_a_series_is_found_in_other_shapes(tmp_path):
    days, frame = pd.date_range("2020-01-01", periods=ROWS), pd.DataFrame(X)
    german = np.array(["Jän.", "Feber", "März", "April", "Mai", "Juni"] * 2)
    series = {
        "index": frame.set_axis(days),
        "outer index": frame.set_axis(pd.MultiIndex.from_arrays([days, Y])),
        "index of years": frame.set_axis(days.year.rename("year")),
        "three visits each": frame.assign(day=days[ORDER % 3]),
        "for each subject": frame.assign(day=days[ORDER % 50]),
        "jumbled": frame.assign(day=days[np.argsort(ORDER + RNG.normal(0, 3, ROWS))]),
        "three months": frame.assign(day=np.array(["Nov", "Dec", "Jan"])[ORDER // 500]),
        "quarters": frame.assign(day=days.to_period("Q").strftime("Q%q %Y")),
        "German": frame.assign(day=[f"{d.day}. {german[d.month - 1]} {d.year}" for d in days]),
        "some junk": frame.assign(day=np.where(ORDER % 50, days.strftime("%d%b%Y"), "unknown")),
        "named as an identifier": frame.assign(date_id=days.strftime("%Y%m%d").astype(int)),
    }
    for name, each in series.items():
        assert "holds dates" in findings(split_arrays(each, Y)), name
    series["index"].add_prefix("x").assign(y=Y).to_parquet(tmp_path / "series")
    assert "holds dates" in findings(load_split(DataSettings(data=str(tmp_path / "series"))))
    for labels in (ORDER + 1, [f"P{j:04d}" for j in ORDER], [f"Marie {j}" for j in ORDER]):
        assert not findings(split_arrays(frame.assign(id=labels).set_axis(labels), Y))


def answers(rng, rows=500, questions=10, chance=0.5):
    return (rng.random((rows, questions)) < chance) * 1.0


def honest_tables(rng):
    x, y = answers(rng), rng.integers(2, size=500)
    yield x, x[:, :3].sum(axis=1) > 1
    yield x, x[:, :4].sum(axis=1) % 2
    yield x, rng.normal(size=500)
    yield answers(rng, chance=0.3 + 0.4 * y[:, None]), y
    yield (many := answers(rng, 5000)), many[:, :6].all(axis=1)
    yield np.where(rng.random((500, 4)) < 0.3, x[:, :4], x[:, 9:]), y
    yield pd.DataFrame(rng.choice(["never", "seldom", "often"], (500, 5))), y
    yield rng.integers(18, 80, (500, 1)), y
    yield (grades := rng.integers(1, 6, (1500, 3))), grades.sum(axis=1) > 10
    kinds = pd.DataFrame({"age": rng.integers(18, 60, 500), "job": rng.choice(list("abcde"), 500)})
    yield pd.get_dummies(kinds.assign(town=rng.choice(list("wxyz"), 500))), y


@pytest.mark.parametrize("seed", range(10))
def test_repeats_that_chance_explains_cost_no_bound(seed):
    for number, (x, y) in enumerate(honest_tables(np.random.default_rng(seed))):
        found = split_arrays(x, y, seed=seed).provenance
        assert found.repeats_by_chance and not found.failed_checks, number
        assert len(found.seen_test_rows) <= 2, number


def copied_tables(rng):
    def with_a_rare_class(x, distinct, copies):
        rows = np.r_[np.arange(distinct, len(x)), np.arange(distinct).repeat(copies)]
        return x[rows], rows < distinct

    yield with_a_rare_class(rng.normal(size=(5000, 20)), 4, 14)
    yield with_a_rare_class(rng.normal(size=(5000, 2)), 1, 50)
    yield with_a_rare_class(rng.normal(size=(5000, 5)), 25, 2)
    yield with_a_rare_class(answers(rng, 5000), 4, 14)
    yield with_a_rare_class(answers(rng), 25, 19)
    for distinct, copies in ((10, 30), (30, 20), (60, 10)):
        yield with_a_rare_class(rng.integers(1, 6, (1000, 3)), distinct, copies)
    y = rng.integers(2, size=500)
    yield answers(rng).repeat(2, axis=0), y.repeat(2)
    yield rng.normal(size=(500, 1)).repeat(2, axis=0), y.repeat(2)
    yield np.r_[rng.normal(size=(400, 2)), np.ones((100, 2))], np.r_[y[:400], [1] * 100]


@pytest.mark.parametrize("seed", range(5))
def test_copies_are_found_in_any_class_and_among_honest_repeats(seed):
    rng = np.random.default_rng(seed)
    for number, (x, y) in enumerate(copied_tables(rng)):
        order = rng.permutation(len(y))
        found = findings(split_arrays(x[order], y[order], seed=seed))
        assert "more than chance explains" in found, number
        assert "another population" in found and "remove" not in found


def test_a_test_file_that_copies_a_questionnaire_is_not_explained_by_chance():
    x, y = answers(np.random.default_rng(0)), Y[:500]
    assert len(split_arrays(x, y, None, 0, x[:200], y[:200]).provenance.seen_test_rows) == 200
