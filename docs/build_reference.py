"""Build docs/api.md and docs/settings.md from the docstrings."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from pnnjax import Config
from pnnjax.cli.dispatch import COMMANDS, load_command
from pnnjax.cli.flags import list_flags, read_argument_docs, read_field_docs
from pnnjax.cli.train import MachineFlags

MODULES = ("", ".models", ".constraints", ".norms", ".bounds", ".analysis", ".data", ".estimators")
NOTICE = "Built from the docstrings by `make reference`."


def source_of(thing: Any) -> Any:
    """The syntax tree, which reads the same under every version of Python and the libraries."""
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def entry(node: Any, name: str) -> Iterator[str]:
    """A signature with its docstring."""
    if isinstance(node, ast.FunctionDef):
        is_property = any("property" in ast.unparse(d) for d in node.decorator_list)
        arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").lstrip(", ")
        name += "" if is_property else f"({arguments})"
        name += f" -> {ast.unparse(node.returns)}" if node.returns else ""
    yield textwrap.fill(name, 96, subsequent_indent="        ")
    if text := ast.get_docstring(node):
        yield textwrap.indent(text, "    ")
    yield ""


def public_methods(kind: type) -> Iterator[ast.FunctionDef]:
    """The methods of a class that have a docstring, unless it starts with "Internal: "."""
    for member in source_of(kind).body:
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            text = ast.get_docstring(member)
            if text and not text.startswith("Internal: "):
                yield member


def join_lines(text: str) -> str:
    return " ".join(text.split())


def api() -> Iterator[str]:
    yield f"# API reference\n\n{NOTICE} Names that are not here are internal."
    for suffix in MODULES:
        module = import_module(f"pnnjax{suffix}")
        yield f"\n## `{module.__name__}`\n\n{inspect.getdoc(module)}"
        for name in module.__all__:
            thing = getattr(module, name)
            if not (inspect.isclass(thing) or inspect.isfunction(thing)):
                continue
            node = source_of(thing)
            lines = list(entry(node, name))
            for member in public_methods(thing) if inspect.isclass(thing) else ():
                lines += entry(member, f".{member.name}")
            # Settings have a page of their own, and the estimators' parameters are settings too.
            if Path(inspect.getfile(thing)).stem not in ("settings", "config", "estimators"):
                fields = read_field_docs(thing) if inspect.isclass(thing) else {}
                lines += [f".{field}\n    {join_lines(text)}" for field, text in fields.items()]
            yield f"\n### `{name}`\n\n```text\n" + "\n".join(lines).rstrip() + "\n```"


def table(source: Callable[..., object], texts: dict[str, str]) -> Iterator[str]:
    """A table of the flags of a function or a dataclass, with their defaults and texts."""
    yield "\n| Name | Default | Meaning |\n|---|---|---|"
    for flag in list_flags(source):
        default = "" if flag.is_positional or flag.default in (None, ()) else flag.default
        meaning = join_lines(texts[flag.name]).replace("|", "\\|")
        yield f"| `{flag.name}` | {default} | {meaning} |"


def settings() -> Iterator[str]:
    yield f"# Commands and settings\n\n{NOTICE}\n\n## Settings\n"
    yield "Each is a key in a TOML file, a keyword of `pnnjax.train`, and a flag of `pnnjax train`"
    yield "with hyphens for underscores. A list is written `--width 256 128` on the command line."
    yield from table(Config, read_field_docs(Config))
    yield "\n`pnnjax train` and `pnnjax sweep` also take these, which change only the rounding."
    yield from table(MachineFlags, read_field_docs(MachineFlags))
    for name, (_, purpose) in COMMANDS.items():
        command = load_command(name)
        yield f"\n## `pnnjax {name}`\n\n{purpose[0].upper()}{purpose[1:]}."
        if MachineFlags in command.settings:  # The tables above have the rest of its flags.
            yield from table(command.function, read_argument_docs(command.function))
        else:
            yield "\n```text"
            for flag, text in command.read_docs().items():
                yield f"{flag}: {text}".replace("\n", "\n    ")
            yield "```"


def pages() -> dict[Path, str]:
    """Each page's path and text."""
    docs = Path(__file__).parent
    return {docs / f"{page.__name__}.md": "\n".join(page()) + "\n" for page in (api, settings)}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, "utf-8")
