"""`pnnjax datasets`: the named datasets, and where their files are."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pnnjax.cli.flags import Command
from pnnjax.data import describe_datasets


def datasets(*, data_dir: str | None = None) -> None:
    """List the named datasets and where each one is. Nothing is downloaded.

    Args:
        data_dir: Look for the datasets' files in this folder instead of the cache.
    """
    columns = (Column(title, no_wrap=True) for title in ("name", "task", "size"))
    table = Table(*columns, Column("location", overflow="fold"), box=None, pad_edge=False)
    for row in describe_datasets(data_dir):
        table.add_row(*map(Text, row))
    # A path that is folded across lines could not be copied from a log or a pipe.
    Console(width=None if Console().is_terminal else 10_000).print(table)


DATASETS = Command(datasets)
