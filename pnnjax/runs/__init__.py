"""Settings, run folders, checkpoints and exports. Their public names are in `pnnjax`."""
