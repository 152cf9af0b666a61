"""Connects gpumem-tui's library to the Python, PyTorch and JAX that a traced program runs.

The library sees the allocations. This checks the private interfaces that it needs for them, and
adds what only Python can tell, at a failure and at exit. It starts no thread, imports no
framework, starts no backend, and raises nothing into the program.
"""
