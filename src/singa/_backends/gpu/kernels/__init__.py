"""Kernels for groups of threads, each beside the function that adds it to a plan."""
