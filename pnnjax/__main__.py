"""`python -m pnnjax`."""

import sys

from pnnjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
