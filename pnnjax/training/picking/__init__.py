"""Training on rows that the network picks for itself, round by round; see docs/picking.md."""
