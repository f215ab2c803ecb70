"""The numerical methods behind the projections. Start with dispatch.py.

All of them take JAX arrays, and work under `jit` and `vmap`.
"""
