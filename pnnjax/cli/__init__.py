"""The `pnnjax` command, which parses flags, calls the library and prints the results.

`dispatch` chooses the command, `flags` parses its arguments and writes its help, and `process`
holds what only the command may change in its process. The other modules are the commands.
"""

from pnnjax.cli.dispatch import main

__all__ = ["main"]
