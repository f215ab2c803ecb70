"""Build docs/api.md and docs/settings.md from the docstrings."""

import ast
import dataclasses
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from pnnjax import Config
from pnnjax.cli.dispatch import COMMANDS
from pnnjax.cli.parsing import MachineFlags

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


def documented_fields(kind: type) -> dict[str, str]:
    """The docstring under each field of a dataclass."""
    found = {}
    for base in filter(dataclasses.is_dataclass, kind.__mro__):
        for field, after in itertools.pairwise(source_of(base).body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[ast.unparse(field.target)] = " ".join(ast.literal_eval(after.value).split())
    return found


def public_methods(kind: type) -> Iterator[ast.FunctionDef]:
    """Those with a docstring."""
    for member in source_of(kind).body:
        is_public = isinstance(member, ast.FunctionDef) and member.name[0] != "_"
        if is_public and ast.get_docstring(member):
            yield member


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
                fields = documented_fields(thing) if inspect.isclass(thing) else {}
                lines += [f".{field}\n    {text}" for field, text in fields.items()]
            yield f"\n### `{name}`\n\n```text\n" + "\n".join(lines).rstrip() + "\n```"


def table(kind: type, names: set[str]) -> Iterator[str]:
    yield "\n| Name | Default | Meaning |\n|---|---|---|"
    texts = documented_fields(kind)
    for field in dataclasses.fields(kind):
        if field.name in names:
            default = "" if field.default in (None, (), dataclasses.MISSING) else field.default
            meaning = texts[field.name].replace("|", "\\|")
            yield f"| `{field.name}` | {default} | {meaning} |"


def settings() -> Iterator[str]:
    yield f"# Commands and settings\n\n{NOTICE}\n\n## Settings\n"
    yield "Each is a key in a TOML file, a keyword of `pnnjax.train`, and a flag of `pnnjax train`"
    yield "with hyphens for underscores. A list is written `--width 256 128` on the command line."
    shared = {field.name for field in dataclasses.fields(Config)}
    yield from table(Config, shared)
    machine = {field.name for field in dataclasses.fields(MachineFlags)}
    yield "\n`pnnjax train` and `pnnjax sweep` also take these, which change only the rounding."
    yield from table(MachineFlags, machine)
    for command, purpose in COMMANDS.items():
        module = import_module(f"pnnjax.cli.{command}")
        yield f"\n## `pnnjax {command}`\n\n{purpose[0].upper()}{purpose[1:]}."
        if flags := getattr(module, "Flags", None):
            own = {field.name for field in dataclasses.fields(flags)} - shared
            yield from table(flags, own - machine)
        else:
            text = inspect.getdoc(getattr(module, command)).split("Args:\n")[1]
            yield f"\n```text\n{textwrap.dedent(text)}\n```"


def pages() -> dict[Path, str]:
    """Each page's path and text."""
    docs = Path(__file__).parent
    return {docs / f"{page.__name__}.md": "\n".join(page()) + "\n" for page in (api, settings)}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content, "utf-8")
