"""`nn.jit`. It imports `tvmnn.array_api` lazily."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from tvmnn.hardware.target import Backend
from tvmnn.passes.context import CompileOptions
from tvmnn.remote.open_device import validate_threads
from tvmnn.support.errors import DataTypeError

if TYPE_CHECKING:
    from tvmnn.array_api.jitted import Jitted

__all__ = ["jit"]

P = ParamSpec("P")
R = TypeVar("R")
BackendLike = str | Backend | None
AxisNames = Mapping[str, Mapping[int, str]]


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    backend: BackendLike = None,
    device: str | None = None,
    threads: int | None = None,
    precision: str = "float32",
    dynamic_axes: AxisNames | None = None,
) -> "Jitted[P, R]": ...


@overload
def jit(
    *,
    backend: BackendLike = None,
    device: str | None = None,
    threads: int | None = None,
    precision: str = "float32",
    dynamic_axes: AxisNames | None = None,
) -> Callable[[Callable[P, R]], "Jitted[P, R]"]: ...


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    backend: BackendLike = None,
    device: str | None = None,
    threads: int | None = None,
    precision: str = "float32",
    dynamic_axes: AxisNames | None = None,
) -> Any:
    """Traces a function of arrays once for each set of shapes and types, fuses it, and compiles it like a model.

    Other arguments and captured state are compiled in, and a change to them traces again. `backend` defaults to
    GpuAcc for arrays on the GPU, and otherwise to CpuAcc. `device` and `precision` are as for `load`.
    With `dynamic_axes={"x": {0: "batch"}}`, one program serves all sizes of that axis of the parameter `x`.
    """
    options = CompileOptions(precision=precision)
    if function is None:
        return functools.partial(
            jit, backend=backend, device=device, threads=threads, precision=precision, dynamic_axes=dynamic_axes
        )
    if not callable(function):
        raise DataTypeError(f"jit takes a function, not {type(function).__name__}: give its options by name")
    from tvmnn.array_api.jitted import Jitted

    return Jitted(
        function,
        None if backend is None else Backend.parse(backend),
        device,
        validate_threads(threads),
        options,
        dynamic_axes,
    )
