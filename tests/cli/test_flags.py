"""How a command line is read, what a mistake is told, and what the help shows."""

import math
import re
import shlex
from pathlib import Path

import pytest

from pnnjax.cli.dispatch import COMMANDS, load_command
from pnnjax.cli.flags import parse_flags

RUN_AND_DATA = {"run": Path("a"), "data": "b"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train", {}),
        ("train --depth 3 --seed 1 --seed 2", {"depth": 3, "seed": 2}),
        ("train --bias --no_augment", {"bias": True, "augment": False}),
        ("train --flip True --header False", {"flip": True, "header": False}),
        ("train --batch_size=8 --target=-a_b=c", {"batch_size": 8, "target": "-a_b=c"}),
        ("train --target None --data None", {"target": None, "data": "None"}),
        ("train --missing None --ignore None", {"missing": None, "ignore": ("None",)}),
        ("train --missing None NA", {"missing": ("None", "NA")}),
        ("train --missing", {"missing": ()}),
        ("train --missing -999 -1e5 - -inf ---", {"missing": ("-999", "-1e5", "-", "-inf", "---")}),
        ("train --classes -1,1 --p inf", {"classes": "-1,1", "p": math.inf}),
        ("train --width 8 --channels 4", {"width": 8, "channels": (4,)}),
        ("train --width=8 4 --radii 1 2", {"width": (8, 4), "radii": (1.0, 2.0)}),
        ("train --pick-rows auto", {"pick_rows": "auto"}),
        ("train --pick-rows 5 --out x", {"pick_rows": 5, "out": Path("x")}),
        ("predict a --proba b", RUN_AND_DATA | {"proba": True}),
        ("predict a b --interval", RUN_AND_DATA | {"interval": ()}),
        ("predict --interval a b", RUN_AND_DATA | {"interval": ()}),
        ("predict a --skip-lines 1 2 b", RUN_AND_DATA | {"skip_lines": (1, 2)}),
        ("predict --skip-lines 1 -- a b", RUN_AND_DATA | {"skip_lines": (1,)}),
        ("report --no-titles -- -a b", {"runs": (Path("-a"), Path("b")), "titles": False}),
        ("report --columns a b", {"runs": (), "columns": ("a", "b")}),
    ],
)
def test_exactly_the_typed_flags_are_returned_with_their_types(line, expected):
    name, *words = shlex.split(line)
    found = parse_flags(load_command(name), words)
    assert repr(sorted(found.items())) == repr(sorted(expected.items()))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --widht 8", "Unrecognized options: --widht, 8; perhaps you meant --width"),
        ("train --batch=8", "Unrecognized options: --batch, 8; perhaps you meant --batch-size"),
        ("train --bias True", "Unrecognized options: True"),
        ("train --target --seed 1", "argument --target: expected 1 argument"),
        ("train --p x", "invalid value 'x' for argument '--p'. Expected a number"),
        ("train --pick-rows all", "Expected a whole number or auto"),
        ("train --flip yes", "Expected one of ('True', 'False', 'None')"),
        ("predict --prob a b", "Unrecognized options: --prob; perhaps you meant --proba"),
        ("predict a --out b", "the following arguments are required: DATA"),
        ("sweep a b", "Unrecognized options: b"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(cli, line, message):
    name, *words = line.split()
    status, output, error = cli(name, *words)
    assert (status, output, error.count("\n")) == (2, "", 1)
    assert error.endswith(f"{message}; see `pnnjax {name} --help`\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_the_full_help_explains_every_flag_within_80_columns(cli, name):
    status, output, _ = cli(name, "--help-all")
    assert status == 0 and max(map(len, output.splitlines())) < 80
    command = load_command(name)
    texts = command.read_docs()
    for flag in command.flags:
        usage = flag.name.upper() if flag.is_positional else flag.spellings[0]
        assert re.search(rf"^  {usage}\b", output, re.MULTILINE)
        assert " ".join(texts[flag.name].split()) in " ".join(output.split())


@pytest.mark.parametrize("line", ["predict -h", "train --data --help", "bound --widht --help"])
def test_help_wins_over_any_mistake(cli, line):
    status, output, _ = cli(*line.split())
    assert status == 0 and output.startswith(f"usage: pnnjax {line.split()[0]} ")
