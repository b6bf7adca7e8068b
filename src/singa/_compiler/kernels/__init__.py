"""Kernels and rewrites that suit any device.

A *grid kernel* is a function `(k, row, columns, ...)` for one row of a grid of independent
points. It loops `for lanes in columns`: a CPU walks the row a vector at a time, and a GPU gives
each point a thread.
"""
