"""Load a user's constraint, model, objective, metric or callback from its name in a setting.

The name is `name`, `module:name` or `file.py:name`, with optional arguments, as in
`mine.py:TopK(k=4)`. Arguments must be Python literals, so parsing a name runs no code. Importing it
runs the file.
"""

import ast
import hashlib
import importlib
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from pnnjax.errors import PnnjaxError
from pnnjax.utils.messages import explain_errors

CUSTOM = "custom"
"""The value that stored settings hold in place of a Python object that has no import path."""

_SPEC = re.compile(r"(?:(?P<source>.+?):)?(?P<name>[\w.-]+)\s*(?P<call>\(.*\))?", re.DOTALL)


@dataclass(frozen=True)
class Spec:
    """A parsed plugin name.

    Attributes:
        text: The name as the user wrote it.
        role: What it names, such as "constraint", for error messages.
        name: The built-in name, or the attribute to import.
        source: The module or file, or None for a built-in name.
        called: Whether the text ends in parentheses.
        arguments: The positional arguments in those parentheses.
        keywords: The keyword arguments in them.

    >>> spec = Spec.parse("mine.py:TopK(k=4)", "constraint")
    >>> spec.source, spec.name, spec.keywords
    ('mine.py', 'TopK', {'k': 4})
    """

    text: str
    role: str
    name: str
    source: str | None = None
    called: bool = False
    arguments: tuple[object, ...] = ()
    keywords: dict[str, object] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, role: str) -> Self:
        """Parse a name. Malformed text is kept whole as `name`, for the caller to refuse."""
        found = _SPEC.fullmatch(text.strip())
        if found is None:
            return cls(text, role, text)
        if found["call"] is None:
            return cls(text, role, found["name"], found["source"])
        try:
            call: Any = ast.parse("f" + found["call"], mode="eval").body
            arguments = tuple(map(_literal, call.args))
            keywords = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
        except (AttributeError, SyntaxError, TypeError, ValueError):
            raise PnnjaxError(
                f"the arguments of the {role} {text!r} cannot be read; give numbers, quoted "
                "text, True or False, as in 'mixed(2,inf)' or 'mine.py:TopK(k=4)'"
            ) from None
        return cls(text, role, found["name"], found["source"], True, arguments, keywords)

    def module(self) -> ModuleType:
        """Import `source`: a file, or a module that is installed or in the working directory."""
        source = str(self.source)
        action = f"Importing {source!r} for the {self.role} {self.text!r}"
        with report_user_errors(action, "check the path and file"):
            if source.endswith(".py"):
                return _load_file(Path(source))
            with _on_import_path(Path.cwd()):
                return importlib.import_module(source)

    def imported(self) -> Any:
        """Import `source`, and return what it defines under `name`."""
        module = self.module()
        if not hasattr(module, self.name):
            raise PnnjaxError(
                f"{self.source!r} defines no {self.name!r}: name a class or function of it."
            )
        return getattr(module, self.name)

    def call(
        self, thing: Callable[..., Any], *leading: object, remedy: str = "check its arguments"
    ) -> Any:
        """Call `thing` with `leading`, and then the arguments in the text."""
        with report_user_errors(f"Calling the {self.role} {self.text!r}", remedy):
            return thing(*leading, *self.arguments, **self.keywords)

    def instantiate(self, thing: Any, inputs: int) -> Any:
        """Apply the text's arguments to `thing`, to get a callable of `inputs` arguments.

        A class or a factory is called with the text's arguments. A function that takes its
        inputs and then those arguments is given them at each call.
        """
        if not (self.called or isinstance(thing, type)):
            return thing
        is_factory = isinstance(thing, type) or self._accepts(thing, 0)
        if not is_factory and self._accepts(thing, inputs):
            return lambda *given: thing(*given, *self.arguments, **self.keywords)
        return self.call(thing)

    def _accepts(self, function: Callable[..., object], inputs: int) -> bool:
        """Say whether `function` can take `inputs` arguments followed by those in the text."""
        try:
            inspect.signature(function).bind(*[None] * inputs, *self.arguments, **self.keywords)
        except (TypeError, ValueError):
            return False
        return True


def resolve_plugin(given: object, role: str, inputs: int) -> Any:
    """Build a user's objective, metric, callback or certificate.

    Args:
        given: An import path, a class to instantiate, or an object to use as it is.
        role: What it is, for error messages.
        inputs: How many arguments the result is called with; see `Spec.instantiate`.
    """
    if not isinstance(given, str):
        return Spec(label(given), role, label(given)).instantiate(given, inputs)
    spec = Spec.parse(given, role)
    if spec.source is None:
        raise PnnjaxError(
            f"the {role} {given!r} is unknown; name your own as file.py:name or module:name"
        )
    return spec.instantiate(spec.imported(), inputs)


def label(thing: object) -> str:
    """Return a short name for a Python object, which is the same in every process."""
    return str(getattr(thing, "__name__", type(thing).__name__))


def report_user_errors(action: str, remedy: str) -> AbstractContextManager[None]:
    """Convert an exception from the user's code to one line that says that `action` failed."""
    return explain_errors(f"{action} failed", remedy, names_type=True)


def _literal(node: ast.expr) -> object:
    """Evaluate a Python literal, or the word inf."""
    return math.inf if ast.unparse(node).lower() in ("inf", "infinity") else ast.literal_eval(node)


@contextmanager
def _on_import_path(folder: Path) -> Iterator[None]:
    """Add a folder to `sys.path` for the duration of an import."""
    # Last, so that a stray file in the folder cannot stand in for an installed package.
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(str(folder))]


def _load_file(path: Path) -> ModuleType:
    """Run a Python file as a module, or return the module if the same content has been run."""
    path = path.expanduser().resolve()
    source = path.read_bytes()
    # One module for each version of a file: all layers share a class, and an edit takes effect.
    name = "_pnnjax_plugin_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with _on_import_path(path.parent):
                exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
