"""Generates the kernels of `tvmnn.ir.loop_nests`, which read their sizes at run time."""
