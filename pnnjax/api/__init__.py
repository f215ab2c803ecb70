"""The calls behind the commands. Their public names are in `pnnjax`."""
