"""Settings that the source at hand gives nothing to act on."""

from collections.abc import Collection
from dataclasses import fields

from pnnjax.data.settings import DataSettings

_TEXT = ("file_format", "text_encoding", "skip_lines")
READ_BY = {
    "csv": (*_TEXT, "header", "delimiter", "decimal"),
    "arff": _TEXT,
    "libsvm": _TEXT,
    "npz": ("file_format",),
    "idx": ("file_format",),
    "parquet": ("file_format",),
    "excel": ("file_format", "skip_lines", "header", "decimal", "sheet"),
    "teacher": ("teacher_rows", "teacher_features"),
    "download": ("data_dir",),
}
"""The settings that each kind of source reads, among those that not every source does."""

SOURCE_SETTINGS = {"test_skip_lines", *(name for names in READ_BY.values() for name in names)}


def unread(settings: DataSettings, read: Collection[str], source: str) -> list[str]:
    """A warning for each setting that was given and that no reader looked at."""
    reason = f"it does not apply to {source}"
    return no_effect(settings, SOURCE_SETTINGS - set(read), reason)


def no_effect(settings: DataSettings, names: Collection[str], reason: str) -> list[str]:
    """A warning for each of these settings that is not at its default."""
    return [
        f"{field.name} = {value!r} (--{field.name.replace('_', '-')}) has no effect, as {reason}."
        for field in fields(settings)
        if field.name in names and (value := getattr(settings, field.name)) != field.default
        if value != []
    ]
