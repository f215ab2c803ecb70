import bz2
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest

from pnnjax import PnnjaxError
from pnnjax.data import DataSettings, load_split, split_arrays, streamed
from pnnjax.data.readers import delimited, files
from pnnjax.utils.messages import escape_formula

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "price": RNG.integers(100_000, 900_000, 60) / 100,
        "town": RNG.choice(["Zürich", "Köln", "Orléans"], 60),
        "change": np.where(np.arange(60) % 9 == 4, np.nan, RNG.integers(-99, 99, 60) / 10),
        "label": ["thé"] * 30 + ["café"] * 30,
    }
)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
BODY = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def with_line(number, text):
    lines = CLEAN.splitlines()
    lines[number - 1] = text
    return "\n".join(lines)


SAME_TABLE = {
    "clean": CLEAN,
    "no header": BODY,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",,", ",?,").replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas, no header": GERMAN.partition("\n")[2],
    "thousands points": re.sub(r"(?m)^(\d)(\d{3})", r"\1.\2", GERMAN),
    "thousands commas": re.sub(r"(?m)^(\d)([\d.]+)", r'"$\1,\2"', CLEAN),
    "byte-order mark": BODY.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title": "Sales, by town\n\n" + CLEAN,
    "padded title": "Sales;;;\n;;;\n" + GERMAN,
    "title, no header": "Sales in 2024\n" + BODY,
    "comments": "# exported today\n# " + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\n  \n,,,\n"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "empty first column": "".join("," + line for line in CLEAN.splitlines(True)),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "index column": FRAME.to_csv(),
    "numbered header": FRAME.set_axis(range(4), axis=1).to_csv(index=False),
    "question marks": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ", NA ,"),
    "minus sign": CLEAN.replace("-", "−"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAME_TABLE)
def test_a_table_as_people_save_it_equals_the_data_frame(load, name):
    split, expected = load(SAME_TABLE[name]), split_arrays(FRAME.iloc[:, :3], FRAME["label"])
    assert split.fingerprint() == expected.fingerprint()
    assert split.encoding.classes == ("café", "thé")


@pytest.mark.parametrize(
    ("content", "words", "settled_by"),
    [
        (with_line(9, "1.5,Köln,thé"), ["line 9, column 4", "--skip-lines 9"], {"skip_lines": [9]}),
        (with_line(9, "1,5,Köln,2,thé"), ["line 9, column 5"], {"skip_lines": [9]}),
        ("1.5,Köln,2\n" + BODY, ["line 1, column 4"], {"skip_lines": [1]}),
        ("1.5,Köln\n" + BODY, ["line 1, column 3"], {"skip_lines": [1]}),
        (with_line(9, "1O.5,Köln,2,thé"), ["line 9, column 'price'"], {"missing": ["1O.5"]}),
        (with_line(9, "inf,Köln,2,thé"), ["line 9", "infinite"], {"missing": ["inf"]}),
        (with_line(9, "1,Köln,2,"), ["line 9", "--drop-unlabelled"], {"drop_unlabelled": True}),
        (with_line(9, '1,Köln,2,"thé'), ["line 9, column 4", "quote"], {"skip_lines": [9]}),
        (with_line(9, '1,Köln,2,"thé\n1,Köln,2,thé"'), ["line 9"], {"skip_lines": [9, 10]}),
        (with_line(9, "1,Kö\0ln,2,thé"), ["line 9", "zero byte"], {"skip_lines": [9]}),
        (with_line(30, "price,town,change,label"), ["line 30"], {"skip_lines": [30]}),
        (CLEAN + "Source: a survey\n", ["line 62"], {"skip_lines": [62]}),
        ("a,b\n" + "x,1\ny,2\n" * 9 + "Total,27\n", ["line 20"], {"skip_lines": [20]}),
        (
            "a;b\n" + "1,234;x\n5,678;y\n" * 9,
            ["line 2, column 1", "--decimal"],
            {"decimal": "comma"},
        ),
        ("a;b\n" + "1.234;x\n567;y\n" * 9, ["line 2, column 1", "--decimal"], {"decimal": "comma"}),
        (
            "a,7,8,9\n" + "1,2,3,0\n3,2,1,1\n" * 9,
            ["line 1, column 1", "--header"],
            {"header": True},
        ),
        ("400,410,420,kind\n" + "1,2,3,a\n3,2,1,b\n" * 9, ["line 1", "--header"], {"header": True}),
        (CLEAN.replace(",", ":"), ["--delimiter"], {"delimiter": ":"}),
        (
            CLEAN.replace("ü", "ž").encode("cp852", "replace") + b"1,\x81,2,x",
            ["--text-encoding"],
            {"text_encoding": "cp852"},
        ),
    ],
    ids=range(19),
)
def test_a_doubtful_table_is_refused_and_the_flag_settles_it(
    load, refusal, content, words, settled_by
):
    message = refusal(load, content)
    assert all(word in message for word in words), message
    assert np.isfinite(load(content, **settled_by).x).all()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("a,b,c\n", "no rows"),
        ("<!DOCTYPE html><p>404", "web page"),
        (b"\x80\x04N.", "pickle"),
        (bytes(range(256)), "binary"),
        (gzip.compress(CLEAN.encode())[:-30], "whole"),
        ("a,b\n1,x\n2,y\n", "too few rows"),
        ("a,b\n" + "1,2\n3,4\n" * 9 + "5,4O\n", "line 20, column 'b': '4O' is not a number"),
        (CLEAN + "9" * 400 + ",Köln,2,thé\n", "infinite"),
        (GERMAN + "1.5;Köln;2;thé\n", "--decimal"),
    ],
    ids=range(10),
)
def test_unusable_files_are_explained(load, refusal, content, words):
    assert words in refusal(load, content)


def test_numbers_are_read_to_the_last_bit(load):
    x = RNG.normal(size=(50, 4)) * 10.0 ** RNG.integers(-30, 30, (50, 4))
    text = io.StringIO()
    np.savetxt(text, x, header="a b c y")
    assert load(text.getvalue()).fingerprint() == split_arrays(x[:, :3], x[:, 3]).fingerprint()


def test_batches_change_nothing_and_a_late_typo_is_found(load, refusal, monkeypatch):
    text = CLEAN + BODY * 10
    whole = load(text).fingerprint()
    monkeypatch.setattr(delimited, "_BATCH_CHARACTERS", 2000)
    assert load(text).fingerprint() == whole
    assert "line 662, column 'change'" in refusal(load, text + "1,Köln,2..0,thé")


def test_quoted_cells_may_hold_delimiters_and_line_breaks(load):
    labels = ["a, b", 'say "x"\nor y'] * 30
    split = load(FRAME.assign(label=labels).to_csv(index=False))
    assert split.encoding.classes == ("a, b", 'say "x" or y')


def test_a_table_of_words_is_read_with_or_without_its_header(load):
    body = "low,red,yes\nhigh,blue,no\nlow,blue,no\n" * 10
    assert load("cost,colour,sold\n" + body).fingerprint() == load(body).fingerprint()


def test_column_options(load, refusal):
    by_name = load(CLEAN, target="TOWN", ignore=("price",))
    assert by_name.encoding.classes == ("Köln", "Orléans", "Zürich")
    assert load(BODY, target="2", ignore=("1",)).fingerprint() == by_name.fingerprint()
    assert "'price', 'town'" in refusal(load, CLEAN, target="city")
    codes = "doors,label\n" + "2,007\n4,010\n4,007\n5more,010\n" * 20
    split = load(codes, categorical=("doors", "label"))
    assert split.encoding.classes == ("007", "010")
    assert split.encoding.encode([[4.0], [3.0]]).tolist() == [[0, 1, 0], [0, 0, 0]]
    regions = "a,region\n" + "1,NA\n-999,EU\n" * 20
    split = load(regions, missing=("-999",))
    assert (split.encoding.classes, set(split.x.flat)) == (("EU", "NA"), {1})


def test_booleans_mean_the_same_in_a_file_and_in_a_frame(load, write):
    text = "member,label\n" + "TRUE,TRUE\nFALSE,FALSE\n" * 20
    data = pd.read_csv(io.StringIO(text))
    from_file = load(text).encoding
    assert from_file.classes == ("FALSE", "TRUE")
    assert np.array_equal(from_file.encode(data), from_file.read(write(text)))
    from_frame = split_arrays(data, None).encoding
    assert np.array_equal(from_frame.encode(data), from_frame.read(write(text)))


def test_files_for_prediction(load, write, refusal):
    encoding = load(CLEAN, target="town").encoding
    expected = encoding.encode(FRAME)
    shuffled = FRAME[["label", "change", "price"]].assign(extra=1)
    for text in (
        CLEAN,
        BODY,
        shuffled.to_csv(index=False, sep=";", decimal=","),
        FRAME.drop(columns="town").to_csv(index=False, header=False),
        FRAME.assign(town="").to_csv(index=False),
    ):
        assert np.array_equal(encoding.read(write(text, "new.csv")), expected)
    assert np.array_equal(encoding.read(write(BODY.splitlines()[0])), expected[:1])
    assert "'price'" in refusal(encoding.read, write(CLEAN.replace("price", "cost")))
    assert "line 9" in refusal(encoding.read, write(with_line(9, "x,Köln,2,thé")))


def test_numbers_as_column_names_are_recognised_for_prediction(load, write):
    encoding = load("400,410,420,class\n" + "1,2,3,a\n3,2,1,b\n" * 9).encoding
    assert encoding.read(write("400,410,420\n7,8,9\n")).tolist() == [[7, 8, 9]]


def test_a_separate_test_file(write, refusal):
    def split(test, **settings):
        paths = {"data": write(CLEAN), "test_data": write(test, "test.csv")}
        return load_split(DataSettings(**paths, **settings))

    reordered = split(FRAME.iloc[:, ::-1].to_csv(index=False, sep=";"))
    assert len(reordered.x) == 60
    assert np.array_equal(reordered.x_test, reordered.encoding.encode(FRAME))
    assert reordered.encoding.decode(reordered.y_test).tolist() == FRAME["label"].tolist()
    assert "'maté'" in refusal(split, with_line(9, "1,Köln,2,maté"))
    assert "--test-skip-lines 9" in refusal(split, with_line(9, "1,2"))
    assert len(split(with_line(9, "1,2"), test_skip_lines=(9,)).x_test) == 59
    same = DataSettings(data=write(CLEAN), test_data=write(CLEAN))
    assert "both the training and the test" in refusal(load_split, same)


def test_limits(load, refusal, monkeypatch):
    assert "limit of 100,000" in refusal(load, ("1," * 100_001 + "1\n") * 3)
    monkeypatch.setattr(streamed, "MAX_BYTES", 100_000)
    assert "at the least" in refusal(load, BODY * 200)
    assert "past the limit" in refusal(load, gzip.compress((BODY * 200).encode()))
    monkeypatch.setattr(files, "MAX_LINE", 1000)
    assert "characters a line" in refusal(load, gzip.compress(b"1," * 5000))


def test_formulas_stay_text_in_written_cells():
    for text in ("=A1", "+A1", "-1+A1", "@SUM(A1)", " =A1", "\t1"):
        assert escape_formula(text) == "'" + text
    assert [escape_formula(cell) for cell in (-1, "-2.5e-3", "a=b")] == ["-1", "-2.5e-3", "a=b"]


@pytest.mark.parametrize("row", ["1,2,a\n", "John Smith,London is a city,a\n"])
def test_an_accent_after_the_sampled_bytes_is_read_or_refused(row, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 1000)
    text, path = "p,q,y\n" + row * 400 + row.replace(",a", ",é") * 40, tmp_path / "late.csv"
    path.write_text(text, "utf-8")
    assert load_split(DataSettings(data=str(path))).encoding.classes == ("a", "é")
    path.write_text(text, "cp1252")
    with pytest.raises(PnnjaxError, match="--text-encoding"):
        load_split(DataSettings(data=str(path)))
