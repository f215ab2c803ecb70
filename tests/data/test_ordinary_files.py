"""Files as pandas, R, Weka and spreadsheets write them."""

import csv
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest

import pnnjax
from pnnjax import PnnjaxError, PnnjaxWarning
from pnnjax.data import DataSettings, load_split, split_arrays

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(40, 5)).round(2), RNG.choice([-1, 1], 40)
FRAME = pd.DataFrame(
    {
        "len": X[:, 0],
        "soil": np.roll(RNG.choice(["clay", "sand"], 40), 1),  # Both recur in the reserved rows.
        "outcome": np.where(Y > 0, "lived", "died"),
    }
)
PLAIN = split_arrays(FRAME, None).fingerprint()


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("widths", [(5,), (2,), (2, 3), (1, 4)])
@pytest.mark.parametrize(
    "y", [Y, (Y + 1) // 2, np.where(Y > 0, "a", "b")], ids=["signs", "bits", "text"]
)
def test_numbered_headers_of_joined_frames(load, widths, index, y):
    x = X[:, : sum(widths)]
    parts = [pd.DataFrame(part) for part in (*np.split(x, np.cumsum(widths)[:-1], axis=1), y)]
    assert (
        load(pd.concat(parts, axis=1).to_csv(index=index)).fingerprint()
        == split_arrays(x, y).fingerprint()
    )


def test_a_row_of_small_numbers_is_data_or_is_asked_about(load, refusal):
    bits = "0,1,0\n" + "1,0,1\n0,0,0\n1,1,0\n" * 5
    assert len(load(bits, test_fraction=0).x) == 16
    for text in (
        "0,1,0\n" + "1,0,1\n0,1,-1\n" * 8,
        "3,7,9,1\n" + "0.5,1.5,2.5,0\n2.5,0.5,1.5,1\n" * 8,
    ):
        assert "--header" in refusal(load, text)


@pytest.mark.parametrize(
    "names", [range(1, 41), [f"car {i}" for i in range(40)]], ids=["numbers", "text"]
)
@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_r_writes_no_name_over_its_row_names(load, names, sep):
    options = {"sep": sep, "quoting": csv.QUOTE_NONNUMERIC, "index_label": False}
    assert load(FRAME.set_axis(map(str, names)).to_csv(**options)).fingerprint() == PLAIN


def test_a_title_one_word_short_is_not_taken_for_that_header(load, refusal):
    text = "My trial\n" + FRAME.to_csv(sep=" ", index=False, header=False)
    assert "--skip-lines 1" in refusal(load, text)


@pytest.mark.parametrize(
    "numbers", [np.arange(40), np.sort(RNG.choice(60, 40, replace=False)), np.arange(40, 0, -1)]
)
@pytest.mark.parametrize("name", ["obs", "Fall-Nr"])
def test_row_numbers_are_left_out_under_a_counters_name(load, numbers, name):
    text = FRAME.set_axis(numbers).to_csv(index_label=name)
    split, kept = load(text), load(text, keep=(name,))
    assert split.fingerprint() == PLAIN
    assert any("identifier" in note and name in note for note in split.notes)
    assert (kept.x.shape[1], split.warnings) == (4, ())
    assert name in kept.warnings[0]  # Keeping a column is not to vouch for the rows.


@pytest.mark.parametrize(
    "values",
    [
        1000 + 37 * np.arange(40),
        np.linspace(0, 1, 40),
        np.arange(40) // 3,
        np.arange(40) % 20,
        RNG.permutation(40),
    ],
    ids=["sparse", "time", "ties", "restarting", "shuffled"],
)
def test_other_columns_that_follow_the_rows_get_a_warning(load, tmp_path, values):
    frame = FRAME.set_axis(values).reset_index(names="a")
    np.savez(tmp_path / "rows.npz", x=np.c_[values, X], y=Y)
    for split in (
        load(frame.to_csv(index=False)),
        split_arrays(frame, None),
        load_split(DataSettings(data=str(tmp_path / "rows.npz"))),
    ):
        (warning,) = split.warnings
        assert "--ignore" in warning
    assert load(FRAME.to_csv(index=False)).warnings == ()


def test_categories_and_labels_spelt_two_ways(load, write, refusal):
    text = FRAME.to_csv(index=False)
    encoding = load(text).encoding
    with pytest.warns(PnnjaxWarning, match=r"'soil': 1 of 3 values .*'peat'"):
        found = encoding.read(write("len,soil\n1,Clay\n1,SAND.\n1,peat\n", "new.csv"))
    assert found.tolist() == [[1, 1, 0], [1, 0, 1], [1, 0, 0]]
    twice = text.replace("lived", "Lived", 1)
    assert "'Lived', 'lived' differ only in case" in refusal(load, twice)
    assert len(load(twice, classes="died,lived+Lived").encoding.classes) == 2
    assert len(load(twice, categorical=("outcome",)).encoding.classes) == 3
    assert "'Clay', 'clay'" in load(text.replace("clay", "Clay", 3)).warnings[0]
    assert load(text.replace("clay", "A-").replace("sand", "A")).warnings == ()
    split = load(text, test_data=write(text.replace("ed\n", "ed.\n"), "test.csv"))
    assert split.encoding.decode(split.y_test).tolist() == FRAME.outcome.tolist()
    assert any("'died.', 'lived.' as 'died', 'lived'" in note for note in split.notes)


@pytest.mark.parametrize("row", ["{}   {}  {}\t{}", "{} {} {}\t{}", '{}\t{} {}\t "{}"'])
def test_spaces_and_tabs_together(load, row):
    text = "\n".join(row.format(*x[:3], label) for x, label in zip(X, FRAME.outcome, strict=True))
    assert load(text).fingerprint() == split_arrays(X[:, :3], FRAME.outcome).fingerprint()


def test_tabs_still_protect_spaces_and_unsplit_numbers_get_a_warning(load):
    assert (
        load(FRAME.assign(soil=FRAME.soil + " soil").to_csv(sep="\t", index=False)).x.shape[1] == 3
    )
    text = "a,b,y\n" + "".join(f"{a} {b},{c},{y}\n" for (a, b, c, *_), y in zip(X, Y, strict=True))
    assert "several numbers" in load(text).warnings[0]


def test_codes_are_text_and_words_among_measurements_are_asked_about(load, refusal):
    def table(cell):
        return FRAME.assign(soil=[cell(i, 5000 + i * 37 % 101) for i in range(40)]).to_csv(
            index=False
        )

    assert load(table(lambda i, n: n if i % 4 else f"QX {n}")).encoding.columns[1].kind != "number"
    assert (
        load(table(lambda i, n: n / 8 if i % 4 else f"V{n}")).encoding.columns[1].kind != "number"
    )
    doors = load(table(lambda i, n: ["2", "4", "5more"][i % 3]), reserved=20)
    assert doors.encoding.columns[1].categories == ("2", "4", "5more")
    for cell in (
        lambda i, n: n if i % 4 else "unknown",
        lambda i, n: n if i % 4 else f"{n} kg",
        lambda i, n: n / 8 if i % 4 else f"x{n}",
    ):
        assert "is not a number" in refusal(load, table(cell))


def test_the_largest_floats_are_refused_by_column(load, refusal):
    assert "column 'len'" in refusal(load, FRAME.assign(len=1.7e308 * Y).to_csv(index=False))
    assert "column 2" in refusal(split_arrays, np.c_[Y, 1.7e308 * Y], Y)
    assert "'target'" in refusal(split_arrays, X, 1e307 * X[:, 0])
    run = pnnjax.train(1e305 * np.sign(X), Y, depth=1, epochs=1, assume_independent=True)
    assert run.summary["certificate"] > 0


def test_a_constant_target_gets_a_warning():
    split = split_arrays(X, np.full(40, 2.5), DataSettings(task="regression"))
    assert "constant, 2.5 in every row" in split.warnings[0]


@pytest.mark.parametrize("name", ["PAR1", "PAR10", "BZh", "BZh9", "PK", "<html_size>"])
def test_a_first_name_that_looks_like_another_format(load, name):
    assert load(FRAME.to_csv(index=False).replace("len", name)).fingerprint() == PLAIN


ARFF = """@relation t % {c}
@attribute a numeric % it's, {x}
@attribute\ts\t{%s} %% {low, high}
@attribute c{-1,1}
@data % rows
"""


@pytest.mark.parametrize("declared", ["x y", "x,y", "x\t'y'", " 'x' , y "])
@pytest.mark.parametrize(
    "row",
    [
        "{} {} {}",
        "{}\t{},{} % it's",
        "{} , '{}'  {},",
        "{{0 {} 1 {} 2 {}}}",
        "{{0 {},1 {},\t2 {}}} %",
    ],
)
def test_arff_as_weka_splits_it(load, declared, row):
    kinds = np.where(X[:, 1] > 0, "x", "y")
    rows = "\n% between\n".join(row.format(*cells) for cells in zip(X[:, 0], kinds, Y, strict=True))
    expected = split_arrays(pd.DataFrame({"a": X[:, 0], "s": kinds}), Y)
    assert load(ARFF.replace("%s", declared) + rows).fingerprint() == expected.fingerprint()


def test_arff_weights_escapes_quoted_gaps_and_strings(load):
    rows = "1,'?',1,{2}\n2 'a\\tb' -1 {0.5}\n{0 3, 1 atb, 2 1}, {3}\n4,?,-1\n5,'50\\%',1\n" * 10
    split = load(ARFF.replace("%s", "'?','a\\tb',atb,'50\\%'") + rows, reserved=30)
    assert split.encoding.columns[1].categories == ("50%", "?", "a\tb", "atb")
    assert dict(zip(split.x[:, 0], split.weight, strict=True)) == {1: 2, 2: 0.5, 3: 3, 4: 1, 5: 1}
    assert dict(zip(split.x[:, 0], split.x[:, 1:].sum(axis=1), strict=True)) == {
        1: 1,
        2: 1,
        3: 1,
        4: 0,
        5: 1,
    }
    strings = ARFF.replace("{%s}", "string") + "1,'7',1\n2,'8',-1\n" * 20 + "3,'QX 9',1"
    assert load(strings).encoding.columns[1].categories[:2] == ("7", "8")


def test_parquet_and_excel_files(tmp_path, refusal, monkeypatch):
    FRAME.set_axis(RNG.permutation(40)).to_parquet(tmp_path / "a")
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        pd.DataFrame([["A trial, in 2024"]]).to_excel(
            book, sheet_name="one", header=False, index=False
        )
        FRAME.to_excel(book, sheet_name="one", startrow=2, startcol=1)
        FRAME.assign(len=["?", "1O", *X[2:, 0]]).to_excel(book, sheet_name="two", index=False)

    def load(name, **settings):
        return load_split(DataSettings(data=str(tmp_path / name), **settings))

    for name in ("a", "b.xlsx"):
        split = load(name)
        assert (split.fingerprint(), split.warnings) == (PLAIN, ())
        assert np.array_equal(split.encoding.read(tmp_path / name)[:, 0], FRAME["len"])
    assert "line 3, column 'len'" in refusal(load, "b.xlsx", sheet="two")
    assert "'one', 'two'" in refusal(load, "b.xlsx", sheet="three")
    (tmp_path / "cut").write_bytes((tmp_path / "a").read_bytes()[:-20])
    assert "not a whole Parquet" in refusal(load, "cut")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    assert 'extra "tables"' in refusal(load, "b.xlsx")


def test_idx_folders_as_other_tools_leave_them(tmp_path, idx_files, refusal):
    (raw := tmp_path / "MNIST/raw").mkdir(parents=True)
    for name, content in idx_files.items():
        (raw / name).write_bytes(content)
        (raw / name[:-3].replace("-idx", ".idx")).write_bytes(gzip.decompress(content))
        (raw / name[:-3]).mkdir()
        (raw / name[:-3] / name[:-3]).write_bytes(gzip.decompress(content))
    for folder in (tmp_path, raw.parent, raw):
        assert load_split(DataSettings(data="mnist", data_dir=str(folder))).x.shape == (60, 4, 5)
    assert len(load_split(DataSettings(data=str(raw.parent))).x_test) == 12
    (pickled := tmp_path / "cifar-10-batches-py").mkdir()
    (pickled / "data_batch_1").touch()
    for settings in (
        {"data_dir": str(tmp_path)},
        {"data_dir": str(pickled)},
        {"data": str(pickled)},
    ):
        assert "the binary version" in refusal(
            load_split, DataSettings(**{"data": "cifar-10"} | settings)
        )


def test_a_very_sparse_file_costs_only_the_columns_in_use(write, tmp_path):
    text = "".join(
        f"{y} 3:{x[0]} {99_000 + i}:1 99999:{y}\n"
        for i, (x, y) in enumerate(zip(X, Y, strict=True))
    )
    run = pnnjax.train(
        data=write(text),
        out=tmp_path / "run",
        depth=1,
        p="inf",
        epochs=300,
        evaluations=1,
        assume_independent=True,
    )
    assert run.model.matrices[0].shape[1] == 2 + run.config.reserved + 1
    found = pnnjax.load(run.folder).predict(write(text + "1 5:1 99999:1"))
    assert np.mean(found == [*Y, 1]) > 0.9
    assert run.predict(np.eye(1, 99_999, 99_998)) == 1
    sample = pnnjax.bounds.Sample.worst_case(run.summary["rows"], 100_000, np.inf)
    assert run.summary["bounds"]["tensor"]["complexity"]["value"] == pytest.approx(
        float(run.model.class_bounds(sample)["tensor"])
    )


def test_dropped_columns_cost_only_the_bounds_that_they_would_void(write, tmp_path):
    text = "".join(
        f"{y} 1:{x[0]} {5000 + i}:9\n" for i, (x, y) in enumerate(zip(X, Y, strict=True))
    )
    split = load_split(DataSettings(data=write(text), task="regression", reserved=5))
    assert split.x.shape[1] == 1 + 5
    assert not split.x[5:, 1:].any()
    run = pnnjax.train(data=write(text), depth=1, epochs=1)
    run.export(tmp_path / "run.npz", rows=True)
    assert run.summary["randomised_certificate"] is run.certify().randomised_certificate is None
    with pytest.warns(PnnjaxWarning, match="No randomised"):
        assert pnnjax.certify_export(tmp_path / "run.npz").randomised_certificate is None
    with pytest.raises(PnnjaxError, match="no randomised classifier"):
        run.predict(write(text), randomised=True)


def random_table(rng):
    rows, words = (
        rng.integers(25, 60),
        ["red", "dark blue", "grün", "a,b", 'say "x"', "p;q", "it's"],
    )
    makers = [
        lambda: rng.normal(size=rows) * 10.0 ** rng.integers(-8, 8),
        lambda: rng.normal(size=rows).round(rng.integers(1, 4)),
        lambda: rng.integers(-5, 12, rows),
        lambda: np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
        lambda: rng.choice(rng.choice(words, 3, replace=False), rows),
    ]
    columns = [makers[j]() for j in (0, *rng.integers(len(makers), size=rng.integers(1, 5)))]
    columns = [columns[j] for j in rng.permutation(len(columns))]
    columns.append(rng.choice([["yes", "no"], [0, 1], [-1, 1], [1, 2, 3]][rng.integers(4)], rows))
    names = [["größe", "b c", "x,y", "PAR1", "e", "kind"], range(6)][rng.random() < 0.3]
    return pd.DataFrame(dict(zip(names, columns, strict=False)))


def written(frame, rng):
    def one_of(*options):
        return options[rng.integers(len(options))]

    sep, header = one_of(",", ";", "\t", "|", " "), one_of(True, True, False)
    options = {
        "quoting": one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC),
        "lineterminator": one_of("\n", "\r\n"),
    }
    gap = one_of("NA", "?", "nan") if sep == " " else one_of("", "NA", "?")
    if rng.random() < 0.5:
        index = {"index": header and one_of(True, False), "index_label": one_of(None, "obs")}
        text = frame.to_csv(
            sep=sep, header=header, na_rep=gap, decimal=one_of(".", ".", ","), **index, **options
        )
    else:
        rows = [
            [gap if cell != cell else cell for cell in row] for row in frame.itertuples(index=False)
        ]
        csv.writer(file := io.StringIO(), delimiter=sep, **options).writerows(
            [list(frame)] * header + rows
        )
        text = file.getvalue()
    return text.encode(one_of("utf-8", "utf-8-sig", "utf-16", "utf-32"))


@pytest.mark.slow
def test_random_tables_read_back_the_same_or_name_the_cause(load):
    refusals = []
    for seed in range(300):
        frame = random_table(rng := np.random.default_rng(seed))
        try:
            found = load(written(frame, rng))
        except PnnjaxError as error:
            refusals.append(str(error))
        else:
            assert found.fingerprint() == split_arrays(frame, None).fingerprint(), seed
    assert all("line" in message and "--" in message for message in refusals), refusals
    assert len(refusals) <= 9, refusals
