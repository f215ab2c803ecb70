"""A command's flags: where they come from, how they are parsed, and their help.

Nobody declares a flag. Each parameter of a command's function is one, and so is each field of the
settings classes that the command takes. The annotation decides how it is written:

    bool               --name, or --no-name
    int, float, str    --name VALUE, or --name=VALUE
    Literal["a", "b"]  --name a
    tuple[int, ...]    --name 1 2 3
    ... | None         the same, or --name None

Parameters before the `*` of a signature are positional arguments. The help is the function's
"Args:" section and the docstring under each field, which are read only when help is asked for.
"""

import argparse
import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

from pnnjax.errors import PnnjaxError

# Settings of type `bool | None` that are written --name or --no-name, and not --name True.
_OPTIONAL_SWITCHES = ("assume_independent", "bias", "augment")
# The types that have so few values that each is written as a fixed word.
_CHOICES: dict[type, tuple[object, ...]] = {bool: (True, False), NoneType: (None,)}
# A flag is one or more hyphens, a letter, and more characters but no space until any "=".
_FLAG_PATTERN = re.compile(r"-+[^\W\d_][^ =]*(=|$)")
# No word of a command line can hold this character, so it is free to mark the values among them.
_VALUE_MARK = "\0"
_MIN_SIMILARITY = 0.8  # Between a mistyped flag and the one that is suggested.
_HELP_WIDTH = 79
_HELP_INDENT = 25
# What stands for a flag's value in the help. Any other flag gets a word from its type or name.
_PLACEHOLDERS = {
    "config": "FILE.toml",
    "data": "NAME|FILE",
    "test_data": "FILE",
    "interval": "[SHARE]",
    "class_weight": "LABEL=WEIGHT ...",
    "coordinator": "HOST:PORT",
    "delimiter": "CHARACTER",
    "missing": "CELL ...",
    "x": "SETTING",
    **dict.fromkeys(("data_dir", "init"), "FOLDER"),
    "target": "COLUMN",
    **dict.fromkeys(("ignore", "keep", "categorical", "columns"), "COLUMN ..."),
    "classes": "3,8",
    "robust": "EPSILON",
    "input_range": "LOW HIGH",
}


@dataclass(frozen=True)
class Flag:
    """One flag or positional argument, made from a function's parameter or a dataclass's field.

    Attributes:
        name: The name in Python, such as "batch_size".
        default: The value that applies if the flag is not given.
        alternatives: The members of the annotation's union, or else the annotation alone.
        is_positional: Whether it is given by its position, without a name.
    """

    name: str
    default: object
    alternatives: tuple[Any, ...]
    is_positional: bool

    @property
    def spellings(self) -> list[str]:
        """The flag as it is typed, followed by its negation if it is a switch."""
        word = self.name.replace("_", "-")
        return [f"--{word}", f"--no-{word}"] if self.is_switch else [f"--{word}"]

    @property
    def is_switch(self) -> bool:
        """Whether the flag takes no value, and is turned off by --no-name."""
        return self.alternatives == (bool,) or self.name in _OPTIONAL_SWITCHES

    @property
    def is_list(self) -> bool:
        """Whether the flag takes any number of values."""
        return any(get_origin(each) is tuple for each in self.alternatives)

    @property
    def choices(self) -> dict[str, object]:
        """The fixed words that the flag takes, such as "auto" or "None", with their values."""
        values: list[object] = []
        for each in self.alternatives:
            values += get_args(each) if get_origin(each) is Literal else _CHOICES.get(each, ())
        return {str(value): value for value in values}

    @property
    def value_type(self) -> type | None:
        """The type of the flag's value or list entries, or None if it takes only `choices`."""
        for each in self.alternatives:
            entry = get_args(each)[0] if get_origin(each) is tuple else each
            if entry in (int, float, str, Path):
                return entry
        return None


@dataclass(frozen=True)
class Command:
    """A command of the `pnnjax` program.

    Attributes:
        function: What runs. It has the command's name, and gets the typed flags as keywords.
        settings: Dataclasses whose fields are flags too. The function takes those as `**keywords`.
        common_flags: If there are too many flags for `--help`: the ones to show there, by heading.
            Each has a brief text, or None to keep its docstring. `--help-all` then shows all.
        epilogue: The text that ends the list of common flags.
    """

    function: Callable[..., None]
    settings: tuple[type, ...] = ()
    common_flags: Mapping[str, Mapping[str, str | None]] | None = None
    epilogue: str = ""

    @property
    def flags(self) -> list[Flag]:
        """The flags of the settings classes, followed by those of the function."""
        shared = [flag for settings in self.settings for flag in list_flags(settings)]
        return shared + list_flags(self.function)

    def read_docs(self) -> dict[str, str]:
        """Read the help of each flag, by its name."""
        texts: dict[str, str] = {}
        for settings in self.settings:
            texts |= read_field_docs(settings)
        return texts | read_argument_docs(self.function)


def list_flags(source: Callable[..., object]) -> list[Flag]:
    """Make a flag of each named parameter of a function, or of each field of a dataclass."""
    annotations = get_type_hints(source)
    flags = []
    for name, parameter in inspect.signature(source).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            annotation = annotations[name]
            is_union = get_origin(annotation) in (Union, UnionType)
            alternatives = get_args(annotation) if is_union else (annotation,)
            is_positional = parameter.kind is not parameter.KEYWORD_ONLY
            flags.append(Flag(name, parameter.default, alternatives, is_positional))
    return flags


# Parsing


class _Parser(argparse.ArgumentParser):
    """A parser that returns only the flags that were typed, and refuses a mistake in one line."""

    def __init__(self, command: Command) -> None:
        super().__init__(
            prog=f"pnnjax {command.function.__name__}",
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            add_help=False,
        )

    def error(self, message: str) -> NoReturn:
        """Raise the message, where argparse would print it under the usage and exit."""
        raise PnnjaxError(f"{message}; see `{self.prog} --help`")


def parse_flags(command: Command, arguments: Sequence[str]) -> dict[str, Any]:
    """Parse the arguments that follow a command's name.

    Returns:
        The values of the positional arguments, and of exactly those flags that were typed, by
        their names in Python. So a flag overrides a file's setting even if it repeats the default.

    Raises:
        PnnjaxError: If a flag is unknown, an argument is missing, or a value has the wrong type.
    """
    flags = {flag.name: flag for flag in command.flags}
    named = [flag for flag in flags.values() if not flag.is_positional]
    positional = [flag for flag in flags.values() if flag.is_positional]
    parser = _Parser(command)
    for flag in named:
        if flag.is_switch:
            parser.add_argument(flag.spellings[0], action=argparse.BooleanOptionalAction)
        else:  # Its values are collected as a list of words, and converted below.
            parser.add_argument(flag.spellings[0], nargs="*" if flag.is_list else 1)
    words = list(_normalise_words(arguments))
    namespace, rest = parser.parse_known_args(words)
    typed = vars(namespace)

    # Positional arguments are taken from what argparse leaves over, which lets them stand anywhere.
    rest = [word for word in rest if word != "--"]
    missing = sum(not flag.is_list for flag in positional) - sum(map(_is_value, rest))
    last_flag = next(itertools.dropwhile(_is_value, reversed(words)), None)
    for flag in named:
        # In `predict --skip-lines 1 2 RUN DATA`, argparse has given all four words to the flag.
        if missing > 0 and flag.is_list and last_flag in flag.spellings:
            rest += typed[flag.name][-missing:]
            del typed[flag.name][-missing:]
    for flag in positional:
        values = list(filter(_is_value, rest))
        typed[flag.name] = values if flag.is_list else values[:1]
        for value in typed[flag.name]:
            rest.remove(value)
    if rest:
        parser.error(_describe_unknown(rest, named))
    absent = [flag.name.upper() for flag in positional if not (flag.is_list or typed[flag.name])]
    if absent:
        parser.error(f"the following arguments are required: {', '.join(absent)}")
    try:
        return {name: _convert(flags[name], given) for name, given in typed.items()}
    except ValueError as error:
        parser.error(str(error))


def _normalise_words(arguments: Iterable[str]) -> Iterator[str]:
    """Rewrite the arguments so that each is either a flag with hyphens, or a marked value.

    Without the mark, argparse would take the values in `--classes -1,1` or `--missing -inf` for
    flags. As usual, everything after `--` is a value.

    >>> [word.replace(_VALUE_MARK, "*") for word in _normalise_words(["--skip_lines=1", "-2e3"])]
    ['--skip-lines', '*1', '*-2e3']
    """
    words = iter(arguments)
    for word in words:
        if word == "--":
            yield word
            yield from (_VALUE_MARK + value for value in words)
        elif _FLAG_PATTERN.match(word) and word.lower() not in ("-inf", "-infinity", "-nan"):
            flag, equals, value = word.partition("=")
            yield flag.replace("_", "-")
            if equals:
                yield _VALUE_MARK + value
        else:
            yield _VALUE_MARK + word


def _is_value(word: str) -> bool:
    return word.startswith(_VALUE_MARK)


def _convert(flag: Flag, given: bool | list[str]) -> object:
    """Convert the words given for a flag to the flag's type, or raise a ValueError."""
    if isinstance(given, bool):
        return given
    words = [word.removeprefix(_VALUE_MARK) for word in given]
    if len(words) == 1 and words[0] in flag.choices:
        return flag.choices[words[0]]
    kind, where = flag.value_type, f"for argument '{flag.spellings[0]}'"
    if kind is None:
        raise ValueError(
            f"invalid choice {words[0]!r} {where}. Expected one of {tuple(flag.choices)}"
        )
    values = []
    for word in words:
        try:
            values.append(kind(word))
        except ValueError:
            wanted = ["a whole number" if kind is int else "a number", *flag.choices]
            expected = " or ".join(each for each in wanted if each != "None")
            raise ValueError(f"invalid value {word!r} {where}. Expected {expected}") from None
    return values[0] if len(values) == 1 and kind in flag.alternatives else tuple(values)


def _describe_unknown(words: Sequence[str], flags: Sequence[Flag]) -> str:
    """List the words that no flag or argument takes, and suggest a flag that is spelt alike."""
    message = "Unrecognized options: " + ", ".join(w.removeprefix(_VALUE_MARK) for w in words)
    for word in words:
        if word.startswith("--"):
            scores = {
                flag.spellings[0]: max(_score_similarity(word, each) for each in flag.spellings)
                for flag in flags
            }
            nearest = max(sorted(scores), key=scores.__getitem__)
            if scores[nearest] >= _MIN_SIMILARITY:
                return f"{message}; perhaps you meant {nearest}"
    return message


def _score_similarity(typed: str, flag: str) -> float:
    """Score two spellings from 0 to 1. A part of a flag's name, such as --rate, scores high."""
    import difflib  # Only a mistake needs it.

    name = typed.removeprefix("--")
    if flag.endswith(name) or (len(name) > 1 and name in flag):
        return 0.9
    return difflib.SequenceMatcher(a=typed, b=flag).ratio()


# Help


def format_requested_help(command: Command, arguments: Sequence[str]) -> str | None:
    """Return the help that the arguments ask for, if any, whatever else is wrong with them."""
    parser = _Parser(command)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--help-all", action="store_true")
    requested, _ = parser.parse_known_args(list(_normalise_words(arguments)))
    if not vars(requested):
        return None

    flags = {flag.name: flag for flag in command.flags}
    texts = command.read_docs()
    positional = [flag for flag in flags.values() if flag.is_positional]
    usage = " ".join([parser.prog, *map(_format_usage, positional), "[FLAGS]"])
    description = (inspect.getdoc(command.function) or "").partition("\n\nArgs:")[0]
    blocks = [f"usage: {usage}", *(_wrap(part) for part in description.split("\n\n"))]

    common_flags = command.common_flags if "help" in requested else None
    sections: Mapping[str, Mapping[str, str | None]] = common_flags or {
        "Arguments": {name: None for name, flag in flags.items() if flag.is_positional},
        "Flags": {name: None for name, flag in flags.items() if not flag.is_positional},
    }
    for heading, briefs in sections.items():
        entries = [_format_entry(flags[n], brief or texts[n]) for n, brief in briefs.items()]
        if entries:
            blocks.append("\n".join([f"{heading}:", *entries]))
    return "\n\n".join([*blocks, command.epilogue] if common_flags else blocks)


def _format_usage(flag: Flag) -> str:
    """Show how a flag is written, such as `--width N ...` or `--bias, --no-bias`."""
    dots = " ..." if flag.is_list else ""
    if flag.is_positional:
        return flag.name.upper() + dots
    if flag.is_switch:
        return ", ".join(flag.spellings)
    words = [choice for choice in flag.choices if choice != "None"]
    if flag.value_type is not None:
        words.append({int: "N", float: "X", str: "NAME", Path: "PATH"}[flag.value_type])
    return f"{flag.spellings[0]} {_PLACEHOLDERS.get(flag.name, '|'.join(words) + dots)}"


def _format_entry(flag: Flag, text: str) -> str:
    """Lay out a flag's entry in the help: its usage, and beside that its text and default."""
    default = flag.default if isinstance(flag.default, tuple) else (flag.default,)
    if flag.default is True:
        text += " (default: on)"
    elif default and not (flag.is_positional or flag.is_switch or flag.default is None):
        words = (f"{each:g}" if isinstance(each, float) else str(each) for each in default)
        text += f" (default: {' '.join(words)})"
    usage, body = f"  {_format_usage(flag)}", _wrap(text, _HELP_INDENT)
    if len(usage) < _HELP_INDENT - 1:
        return usage + body[len(usage) :]
    return f"{usage}\n{body}"


def _wrap(text: str, indent: int = 0) -> str:
    """Fill an indented paragraph, without breaking a flag at one of its hyphens."""
    lines = textwrap.fill(" ".join(text.split()), _HELP_WIDTH - indent, break_on_hyphens=False)
    return textwrap.indent(lines, " " * indent)


def read_argument_docs(function: Callable[..., object]) -> dict[str, str]:
    """Read each parameter's text from the "Args:" section that ends a function's docstring."""
    section = textwrap.dedent((inspect.getdoc(function) or "").partition("Args:\n")[2])
    entries = re.findall(r"^(\w+): (.*(?:\n .*)*)", section, re.MULTILINE)
    return {name: inspect.cleandoc(text) for name, text in entries}


def read_field_docs(settings: type) -> dict[str, str]:
    """Read the docstring under each field of a dataclass, which only its source code has."""
    texts = {}
    for base in filter(is_dataclass, settings.__mro__):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for field, after in itertools.pairwise(ast.iter_child_nodes(definition)):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                texts[ast.unparse(field.target)] = inspect.cleandoc(ast.literal_eval(after.value))
    return texts
