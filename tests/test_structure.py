"""The package keeps the shape that docs/architecture.md describes."""

import ast
import re
from collections import Counter
from pathlib import Path

import pnnjax

PACKAGE = Path(pnnjax.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")
}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_no_class_name_is_used_twice():
    names = Counter(
        node.name
        for text in SOURCES.values()
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_migration_knows_the_earlier_formats():
    assert files_with(r"\b[Ff]ormats? [1-3]\b|version(\"\])? *(<|<=|>|>=|==) *\d") == {
        "store/migrate.py",
        "data/encoding.py",  # The public `Encoding.from_dict` reads what any release wrote.
    }
