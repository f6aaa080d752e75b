"""Compiles a graph with symbolic sizes into one program for all shapes.

A primitive whose weights fix its inner axes runs as a static kernel over tiles of pixels: see `tiles`. The others
become loops with run-time extents and strides: see `nests`. Anything else raises `SymbolicSizeError`.
"""
