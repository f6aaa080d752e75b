"""Depth-first execution: consecutive kernels alternate on bands of rows, which stay in the cache between them.

`bands` slices a primitive, `stages` locates its operands in memory, `planner` selects the chains and their band
heights, and `sequence` lists each thread's calls. None of them needs TVM.
"""
