"""A source's own types are kept, and nothing is dropped or merged on a guess."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlwt
from pyarrow import parquet

from pnnjax import PnnjaxWarning
from pnnjax.data import DataSettings, Encoding, load_split, split_arrays, streamed
from pnnjax.data.readers import delimited

RNG = np.random.default_rng(0)
ROWS = 48
MASS, PICK = RNG.uniform(1, 9, ROWS).round(3), RNG.integers(3, size=ROWS)
FATE = np.where(RNG.random(ROWS) < 0.5, "lived", "died")
HEADER = ["mass", "kind", "fate"]


def table(kinds):
    return [
        [mass, kinds[j], fate]
        for mass, j, fate in zip(MASS.tolist(), PICK, FATE.tolist(), strict=True)
    ]


def frame(kinds):
    return pd.DataFrame(table(kinds), columns=HEADER)


def workbook(path, hidden=(), **sheets):
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        for name, rows in sheets.items():
            (sheet := book.add_sheet(name)).visibility = int(name in hidden)
            for i, j, cell in ((i, j, c) for i, row in enumerate(rows) for j, c in enumerate(row)):
                is_date = isinstance(cell, datetime.date)
                sheet.write(i, j, cell, xlwt.easyxf(num_format_str="D-MMM-YY" if is_date else None))
    else:
        (book := openpyxl.Workbook()).remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
    book.save(path)
    return path


def read(path, **settings):
    return load_split(DataSettings(data=str(path), **settings))


def categories(split):
    return split.encoding.columns[1].categories


@pytest.fixture(params=["t.xlsx", "t.xls"])
def excel(request, tmp_path):
    return tmp_path / request.param


def test_the_decimal_mark_acts_on_text_cells_alone(excel):
    workbook(excel, trial=[HEADER, *table(["1,5", 2.125, "1.000,25"])])
    expected = split_arrays(frame([1.5, 2.125, 1000.25]), None)
    assert read(excel, decimal="comma").fingerprint() == expected.fingerprint()
    assert read(excel).fingerprint() == expected.fingerprint()


def test_a_sheet_whose_text_could_have_either_decimal_mark_is_asked_about(excel, refusal):
    workbook(excel, trial=[HEADER, *table(["1,5", 2.125, "1,250"])])
    assert "--decimal" in refusal(read, excel)


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["007", "07", "7"], ("007", "07", "7")),
        (
            [datetime.date(2023, 5, day) for day in (1, 2, 3)],
            ("2023-05-01", "2023-05-02", "2023-05-03"),
        ),
        (
            [datetime.datetime(2023, 5, 1, hour) for hour in (0, 6, 12)],
            ("2023-05-01", "2023-05-01 06:00:00", "2023-05-01 12:00:00"),
        ),
    ],
    ids=["codes", "dates", "moments"],
)
def test_codes_and_dates_read_the_same_from_every_format(cells, names, excel, tmp_path):
    data = frame(cells)
    data.to_csv(tmp_path / "t.csv", index=False, date_format="%Y-%m-%dT%H:%M")
    data.to_parquet(tmp_path / "t.parquet")
    files = [
        workbook(excel, trial=[HEADER, *table(cells)]),
        tmp_path / "t.csv",
        tmp_path / "t.parquet",
    ]
    arrow = pa.Table.from_pandas(data)
    splits = [
        *map(read, files),
        *(split_arrays(x, None) for x in (data, arrow, pl.DataFrame(arrow))),
    ]
    for split in splits:
        assert categories(split) == names and split.fingerprint() == splits[0].fingerprint()
        for file in files:
            np.testing.assert_equal(split.encoding.read(file), np.c_[MASS, np.eye(3)[PICK]])


def test_a_code_alone_in_a_file_to_predict_keeps_its_spelling(load, write):
    encoding = load(frame(["1.0", "1", "1.00"]).to_csv(index=False), categorical=("kind",)).encoding
    for text in ("mass,kind\n2,1.00\n3,1.00\n", "2,1.00\n3,1.00\n"):
        assert encoding.read(write(text, "new.csv"))[:, 1:].tolist() == [[0, 0, 1]] * 2
    with pytest.warns(PnnjaxWarning, match="no input for"):
        assert not encoding.read(write("mass,kind\n2,01\n", "new.csv"))[:, 1:].any()


def test_declared_categories_stay_categories(tmp_path, write):
    data = frame([5, 10, 20]).astype({"kind": "category"})
    arrow = pa.table(frame([5, 10, 20]).to_dict("list"))
    arrow = arrow.set_column(1, "kind", arrow["kind"].dictionary_encode())
    polars = pl.DataFrame(frame(["5", "10", "20"]).to_dict("list")).cast({"kind": pl.Categorical})
    data.to_parquet(tmp_path / "a")
    parquet.write_table(arrow, tmp_path / "b")
    polars.write_parquet(tmp_path / "c")
    splits = [
        *(split_arrays(x, None) for x in (data, arrow, polars)),
        *(read(tmp_path / n) for n in "abc"),
    ]
    assert {categories(split) for split in splits} == {("10", "20", "5")}
    assert splits[0].encoding.read(write("mass,kind\n1,20.0\n")).tolist() == [[1, 0, 1, 0]]


def test_strings_are_text_unless_a_frame_kept_numbers_as_strings(tmp_path, refusal):
    assert categories(split_arrays(frame(["10", "20", "30"]), None)) == ("10", "20", "30")
    assert split_arrays(frame(["10", "?", "30"]), None).encoding.columns[1].kind == "number"
    frame(["1.5", "2.5", "3"]).to_parquet(tmp_path / "few")
    frame("abc").astype({"mass": str}).to_parquet(tmp_path / "many")
    assert categories(read(tmp_path / "few")) == ("1.5", "2.5", "3")
    assert "'mass' holds numbers that are stored as text" in refusal(read, tmp_path / "many")


def test_bytes_are_text_and_lists_may_be_ignored(tmp_path, refusal):
    data = frame(["öl".encode(), b"b", b"c"]).assign(fate=[label.encode() for label in FATE])
    data.insert(0, "tags", [["x"]] * ROWS)
    data.to_parquet(tmp_path / "t")
    ignoring = DataSettings(ignore=("tags",))
    for split in (read(tmp_path / "t", ignore=("tags",)), split_arrays(data, None, ignoring)):
        assert split.encoding.names[1:] == ["kind=b", "kind=c", "kind=öl"]
        assert split.encoding.classes == ("died", "lived")
    assert "--ignore 'tags'" in refusal(read, tmp_path / "t")
    assert "--ignore 'tags'" in refusal(split_arrays, data, None)


def test_an_encoding_of_an_earlier_format_reads_its_files_as_it_did(write):
    def stored(*names):
        rule = {"name": "kind", "kind": "category", "fill": 0.0, "categories": list(names)}
        return Encoding.from_dict({"shape": [2], "classes": [0, 1], "columns": [rule]})

    for encoding, cells in (
        (stored("1", "7"), ["TRUE", "007"]),
        (stored("b'clay'", "b'sand'"), [b"clay", b"sand"]),
        (
            stored("2023-05-01 00:00:00", "2023-05-02 00:00:00"),
            pd.date_range("2023-05-01", periods=2),
        ),
    ):
        np.testing.assert_equal(encoding.encode(pd.DataFrame({"kind": cells})), np.eye(2))


def test_a_folder_of_parquet_parts(tmp_path, refusal):
    (folder := tmp_path / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    for number, part in enumerate((frame("abc")[:20], frame("abc")[20:])):
        part.to_parquet(folder / f"part-{number}.snappy.parquet", index=False)
    assert read(folder).fingerprint() == split_arrays(frame("abc"), None).fingerprint()
    frame("abc").to_parquet(tmp_path / "by_kind", partition_cols=["kind"])
    assert "--target" in refusal(read, tmp_path / "by_kind")
    assert categories(read(tmp_path / "by_kind", target="fate")) == ("a", "b", "c")


def test_the_sheet_is_the_first_visible_table(excel, refusal):
    data, expected = [HEADER, *table("abc")], split_arrays(frame("abc"), None).fingerprint()
    workbook(excel, hidden=["old"], old=data[:20], about=[["A trial"], ["In grams"]], trial=data)
    assert read(excel).fingerprint() == expected and "'old (hidden)'" in read(excel).notes[1]
    assert len(read(excel, sheet="old", test_fraction=0).x) == 19
    workbook(excel, key=[["mass", "in grams"], ["kind", "of soil"]], trial=data)
    assert "--sheet one of 'key', 'trial'" in refusal(read, excel)


@pytest.mark.parametrize(
    ("above", "below", "words", "lines"),
    [
        ([["kg", "", "-"]], [], "line 2 ('kg', '', '-') looks like a second header", (2,)),
        (
            [],
            [[], ["All weighed dry."], ["Source: us."]],
            "line 51: 'All weighed dry.' looks like a footnote",
            (51, 52),
        ),
    ],
    ids=["units", "footnotes"],
)
def test_rows_that_are_no_data_are_named_for_what_they_are(
    above, below, words, lines, excel, write, refusal
):
    rows = [HEADER, *above, *table("abc"), *below]
    ragged = "".join(",".join(map(str, row)) + "\n" for row in rows)
    padded = "".join(
        ",".join(map(str, [*row, *[""] * (len(HEADER) - len(row))])) + "\n" for row in rows
    )
    for path in (workbook(excel, trial=rows), write(ragged), write(padded, "padded.csv")):
        assert words in refusal(read, path)
        assert (
            read(path, skip_lines=lines).fingerprint()
            == split_arrays(frame("abc"), None).fingerprint()
        )


def test_a_second_header_over_words_alone(load, refusal):
    data = frame("abc").assign(mass=np.where(MASS > 5, "big", "small"))
    data.columns = pd.MultiIndex.from_arrays([["in", "in", "out"], HEADER])
    assert "second header" in refusal(load, data.to_csv(index=False))
    assert load(data.to_csv(index=False), skip_lines=(1,)).encoding.classes == ("died", "lived")


@pytest.mark.parametrize("place", [0, 5, ROWS - 1])
def test_a_row_of_gaps_gets_its_own_answer(place, excel, write):
    encoding = split_arrays(frame("abc"), None).encoding
    new = frame("abc").drop(columns="fate")
    new.iloc[place] = None
    expected = encoding.encode(new)
    assert len(expected) == ROWS
    for options in ({}, {"header": False}, {"sep": "\t"}, {"quoting": 1}):
        np.testing.assert_equal(
            encoding.read(write(new.to_csv(index=False, **options) + "\n")), expected
        )
    rows = [[] if j == place else row[:2] for j, row in enumerate(table("abc"))]
    found = encoding.read(workbook(excel, new=[HEADER[:2], *rows]))
    np.testing.assert_equal(found, expected[: ROWS - (place == ROWS - 1)])  # A sheet has no end.


def test_a_row_that_may_or_may_not_be_one_is_asked_about(write, refusal):
    alone = split_arrays(frame("abc").drop(columns="kind"), None).encoding
    assert len(alone.read(write('mass\n1\n""\n3\n\n'))) == 3
    assert "line 3 is blank" in refusal(alone.read, write("mass\n1\n\n3\n"))
    words_first = split_arrays(frame("abc")[["kind", "mass", "fate"]], None).encoding
    assert "line 1 may be a title" in refusal(words_first.read, write("a,\nb,2\nc,3\n"))
    sparse = split_arrays(np.c_[MASS, PICK], FATE).encoding
    assert "line 2 is blank" in refusal(sparse.read, write("1:1 2:1\n\n1:2\n"))


def test_a_column_that_counts_up_under_another_name_is_asked_about(load, refusal):
    text = frame("abc").assign(mass=np.arange(1, ROWS + 1)).to_csv(index=False)
    assert "--ignore 'mass'" in refusal(load, text) and "--keep 'mass'" in refusal(load, text)
    assert load(text, keep=("mass",)).encoding.names[0] == "mass"


def test_negative_numbers_as_accountants_write_them(load):
    expected = split_arrays(frame([4, -7, -1250.5]), None).fingerprint()
    for cells in (["4", "(7)", "($1,250.5)"], ["4", "7-", "1250.5-"]):
        assert load(frame(cells).to_csv(index=False)).fingerprint() == expected


def test_dates_in_another_spelling_are_not_taken_for_gaps(write, refusal):
    encoding = split_arrays(frame(["2023-05-01", "2023-05-02", "2023-05-03"]), None).encoding
    assert "'5/1/2023' where training" in refusal(encoding.read, write("mass,kind\n1,5/1/2023\n"))


def test_a_column_holds_one_currency(load, write, refusal):
    assert "amounts in €" in refusal(load, frame(["$5", "€5", "$6"]).to_csv(index=False))
    encoding = load(frame(["£5", "£7", "6"]).to_csv(index=False)).encoding
    assert encoding.read(write("mass,kind\n1,£8\n", "new.csv")).tolist() == [[1, 8]]
    assert "one currency" in refusal(encoding.read, write("mass,kind\n1,¥8\n", "new.csv"))


def test_every_category_has_inputs_of_its_own_whichever_rows_are_reserved():
    sites = pd.DataFrame({"site": [f"s{j % 80}" for j in range(240)], "n": np.arange(240) // 80})
    split = split_arrays(sites.sample(frac=1, random_state=0), RNG.integers(2, size=240))
    assert len(np.unique(split.encoding.encode(sites.assign(n=0)), axis=0)) == 80
    assert not split.warnings


def test_a_far_cell_is_named_and_pads_nothing(tmp_path, refusal):
    book = openpyxl.load_workbook(
        path := workbook(tmp_path / "t.xlsx", trial=[HEADER, *table("abc")])
    )
    book["trial"]["XFD90000"] = "x"
    book.save(path)
    assert "line 90000" in refusal(read, path)
    assert len(read(path, skip_lines=(90000,), test_fraction=0).x) == ROWS


@pytest.mark.parametrize(
    ("start", "row"),
    [("a,y\n", "1,0\n"), ("", "1 1:1\n"), ("@relation r\n@attribute a real\n@data\n", "1\n")],
    ids=["csv", "libsvm", "arff"],
)
def test_too_many_packed_lines_are_refused_unread(start, row, load, refusal, monkeypatch):
    monkeypatch.setattr(streamed, "MAX_BYTES", 10**6)
    monkeypatch.setattr(delimited, "_convert_batch", None)
    assert "at the least" in refusal(load, gzip.compress((start + row * 10**6).encode()))
