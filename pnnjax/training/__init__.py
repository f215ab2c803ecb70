"""Objectives, the compiled step, the evaluators and the loop. `pnnjax.train` drives them."""
