"""The `pnnjax` command: parsing and printing only."""

from pnnjax.cli.dispatch import main

__all__ = ["main"]
