"""From a graph to a program. Importing this does not load TVM; the first cache miss does."""

from tvmnn.compiler.driver import compile_graph

__all__ = ["compile_graph"]
