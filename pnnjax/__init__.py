"""Norm-constrained polynomial neural networks, with bounds and certificates."""
