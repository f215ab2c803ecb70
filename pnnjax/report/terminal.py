"""Print sentences, tables and progress in a terminal or into a log file."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich import box, table
from rich.console import Console

from pnnjax.errors import escape_controls
from pnnjax.report.wording import Table

_SECONDS_OF_SILENCE = 3
_UNLIMITED = 100_000

T = TypeVar("T")


def _console(stderr: bool = False, width: int | None = None) -> Console:
    # Labels and paths are the user's text, and must never be read as markup.
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def _printable(text: str) -> str:
    """Escape control characters, and any that standard output cannot encode.

    The command line writes UTF-8, which refuses only surrogates. A Python program's stream may
    refuse more. Escaping before a table is laid out keeps its columns aligned.
    """
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return escape_controls(text).encode(encoding, "backslashreplace").decode(encoding)


def say(lines: Iterable[str]) -> None:
    """Print lines of plain text."""
    for line in lines:
        _console().print(_printable(line), soft_wrap=True)


def say_under(heading: str, lines: Iterable[str]) -> None:
    """Print a heading, and indented lines that a terminal wraps between words."""
    width = _console().width if sys.stdout.isatty() else _UNLIMITED
    wrapper = textwrap.TextWrapper(width, "  ", "    ", break_on_hyphens=False)
    _console().print(_printable(heading), style="bold")
    for line in map(_printable, lines):
        _console().print(wrapper.fill(line), soft_wrap=True)


def show(content: Table) -> None:
    """Print a table, unless it has no rows."""
    if not content.rows:
        return
    drawn = table.Table(
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        title=_printable(content.title),
        title_justify="left",
    )
    for name in content.header:
        drawn.add_column(_printable(name), overflow="fold")
    for row in content.rows:
        drawn.add_row(*map(_printable, row))
    # A pipe or a file has no width, so there each row stays on one line.
    _console(width=None if sys.stdout.isatty() else _UNLIMITED).print(drawn)


def announce_progress(items: Iterable[T], total: int, unit: str) -> Iterator[T]:
    """Pass the items on, and every few seconds say how many are done, even into a log file."""
    said_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said_at > _SECONDS_OF_SILENCE:
            _console(stderr=True).print(f"{done:,} of {total:,} {unit}.")
            said_at = time.monotonic()
        yield item


@contextmanager
def progress_bar(
    unit: str, done: int, total: int, *, shown: bool
) -> Iterator[Callable[[int], None]]:
    """Show a bar on standard error, and yield the function that advances it by some steps.

    A pipe or a file cannot redraw a bar, so it gets a line now and then.
    """
    from rich import progress  # Not before, so that the quick commands do not wait for it.

    console = _console(stderr=True)
    if not shown:
        yield lambda steps: None
    elif not console.is_terminal:
        yield _ProgressLines(unit, done, total).advance
    else:
        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn(unit),
            progress.TimeElapsedColumn(),
        )
        with progress.Progress(*columns, console=console, refresh_per_second=2) as bar:
            task = bar.add_task(unit, total=total, completed=done)
            yield lambda steps: bar.advance(task, steps)


class _ProgressLines:
    """Prints how far the work has come: at first each second, and in the end each minute."""

    def __init__(self, unit: str, done: int, total: int) -> None:
        self._unit, self._done, self._total = unit, done, total
        self._began, self._due_after = time.monotonic(), 1.0

    def advance(self, steps: int) -> None:
        """Count more work as done, and print a line if it is time for one."""
        self._done += steps
        seconds = time.monotonic() - self._began
        if seconds >= self._due_after or self._done == self._total:
            self._due_after = seconds + min(max(seconds / 4, 1), 60)
            elapsed = timedelta(seconds=round(seconds))
            _console(stderr=True).print(f"{self._done}/{self._total} {self._unit} {elapsed}")
