"""Text that is not Unicode, and a second row of names, are never read as something else."""

import numpy as np
import pytest

from pnnjax import PnnjaxError
from pnnjax.data import DataSettings, load_split
from pnnjax.data.readers import files, read_file
from pnnjax.data.readers.files import DataFile, ReadContext

VALUES = np.random.default_rng(0).normal(50, 10, size=(60, 2))


def table(*above, labels=("good", "poor"), number="{:.1f}"):
    rows = (f"{number.format(a)},{number.format(b)},{labels[int(a > 50)]}" for a, b in VALUES)
    return "\n".join([*above, *rows, ""])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


def read(path, **settings):
    return load_split(DataSettings(data=str(path), **settings))


def read_to_predict(path, known_encoding):
    return read_file(DataFile(path, DataSettings(), ReadContext("predict", (), known_encoding)))


RUSSIAN = table("доза,возраст,исход", labels=("жив", "умер"))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_unicode_needs_no_flag_whatever_the_training_file_was(path, encoding):
    path.write_text(RUSSIAN, encoding)
    assert read(path).encoding.classes == ("жив", "умер")
    assert "cp1251" not in str(read_to_predict(path, "cp1251").notes)


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1251", ("жив", "умер")), ("cp1252", ("né", "tué")), ("shift_jis", ("死", "生"))],
)
@pytest.mark.parametrize("sampled", [4, 2**22])
def test_any_other_text_needs_its_encoding_named(path, monkeypatch, encoding, labels, sampled):
    monkeypatch.setattr(files, "_BLOCK", sampled)
    path.write_text(table("a,b,y", labels=labels), encoding)
    with pytest.raises(PnnjaxError, match=r"not Unicode.*--text-encoding"):
        read(path)
    assert read(path, text_encoding=encoding).encoding.classes == labels
    later = read_to_predict(path, encoding)
    assert f"Decoded {path} as {encoding}." in later.notes
    with pytest.raises(PnnjaxError, match="not Unicode"):
        read_to_predict(path, "UTF-16")


@pytest.mark.parametrize(
    "text",
    [
        table("rain,rain,crop", "1998,1999,grade"),
        table("rain,snow,crop", "1998,1999,grade", number="{:.0f}"),
        table("rain,snow,crop", "400.5,401.5,"),
        table("rain,snow,crop", "mm,1999,grade"),
        table("rain,rain,crop", "50,51,grade", number="{:.0f}"),
        table("rain,snow,crop", "1998,1999,2000", labels=("0.5", "1.5")),
    ],
    ids=range(6),
)
def test_a_second_header_of_numbers_is_named(path, text):
    path.write_text(text)
    with pytest.raises(PnnjaxError, match=r"line 2 .* second header row.*--skip-lines 2"):
        read(path)


@pytest.mark.parametrize(
    ("first", "settings"),
    [
        ("53.1,41.0,rare", {}),
        ("999,41.0,rare", {}),
        ("1998,1999,good", {}),
        ("1998,1999,grade", {"header": True}),
    ],
)
def test_an_unusual_first_row_is_still_data(path, first, settings):
    path.write_text(table("rain,snow,crop", first))
    assert "Read 61 rows" in read(path, **settings).notes[0]
