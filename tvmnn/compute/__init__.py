"""The tensor expression of each primitive. CpuRef runs them unscheduled. Importing this package loads TVM."""

# Importing a module registers its definitions.
from tvmnn.compute import contraction, indexing, map_reduce, pool, ranking, resize, roi_align, softmax, user  # noqa: F401
from tvmnn.compute.base import Expression, express_primitive

__all__ = ["Expression", "express_primitive"]
