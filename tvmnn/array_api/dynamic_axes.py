"""The option `dynamic_axes` of `nn.jit`: each new shape is traced, and then runs a program for all shapes."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvmnn.array_api.array import Array
from tvmnn.array_api.devices import Device
from tvmnn.array_api.templates import PROBE_SIZES, GraphTemplate
from tvmnn.array_api.tracing import Trace, trace_function
from tvmnn.array_api.trees import Flattener
from tvmnn.compiler import cache
from tvmnn.compiler.debug import print_debug
from tvmnn.compiler.metadata_cache import compute_tuning_digest
from tvmnn.importers.parsed_model import Interface, Port
from tvmnn.ir.graph import Graph
from tvmnn.ir.shapes import check_argument
from tvmnn.models.dynamic import DynamicProgram, compile_dynamic
from tvmnn.models.runner import Runner
from tvmnn.passes.context import CompileOptions
from tvmnn.runtime import device as runtime
from tvmnn.support import sizes
from tvmnn.support.errors import DataTypeError, InvalidArgumentError
from tvmnn.support.settings import Debug

#: For each parameter's name, the name of each of its dynamic axes.
AxisNames = Mapping[str, Mapping[int, str]]
#: A function may have several templates, such as one for each data type, or for each value of another argument.
_MAX_TEMPLATES = 16


@dataclass(frozen=True)
class _Generalization:
    names: tuple[str, ...]
    template: GraphTemplate
    program: DynamicProgram


class DynamicAxes:
    def __init__(self, function: Callable[..., Any], axis_names: AxisNames, options: CompileOptions) -> None:
        is_mapping = isinstance(axis_names, Mapping) and all(isinstance(x, Mapping) for x in axis_names.values())
        pairs = [pair for axes in axis_names.values() for pair in axes.items()] if is_mapping else [(None, None)]
        if not all(isinstance(axis, int) and isinstance(name, str) for axis, name in pairs):
            raise DataTypeError(f"dynamic_axes must look like {{'x': {{0: 'batch'}}}}, got {axis_names!r}")
        self._function, self._signature, self._options = function, inspect.signature(function), options
        self._axis_names = {parameter: dict(axes) for parameter, axes in axis_names.items()}
        if unknown := [name for name in axis_names if name not in self._signature.parameters]:
            raise InvalidArgumentError(f"dynamic_axes names {unknown[0]!r}, which is not in {self._signature}")
        if len(names := sorted({str(name) for _, name in pairs})) > len(PROBE_SIZES):
            raise InvalidArgumentError(f"dynamic_axes may have {len(PROBE_SIZES)} different names, got {names}")
        self._generalizations = list[_Generalization]()
        self._failures = dict[Hashable, str]()

    def find_runner(
        self, traced: Trace, args: Sequence[Any], kwargs: Mapping[str, Any], device: runtime.Device
    ) -> Runner | None:
        """Returns None if the call that gave `traced` needs a program of its own."""
        bound = self._signature.bind(*args, **kwargs)
        runner = self._bind_call(traced, bound, self._read_sizes(bound), device)
        if isinstance(runner, str):
            name = getattr(self._function, "__name__", "the function")
            print_debug(Debug.PROGRAMS, f"{name} needs a program for these shapes: {runner}")
            return None
        return runner

    def _read_sizes(self, bound: inspect.BoundArguments) -> dict[str, int]:
        axis_sizes = dict[str, int]()
        for parameter, axes in self._axis_names.items():
            if not isinstance(x := bound.arguments.get(parameter), Array | np.ndarray):
                raise DataTypeError(f"dynamic_axes names {parameter!r}, which must be an array, not {type(x).__name__}")
            for axis, name in axes.items():
                check_argument(-x.ndim <= axis < x.ndim, f"{parameter!r} has shape {x.shape}, and no axis {axis}")
                size = axis_sizes.setdefault(name, x.shape[axis])
                check_argument(size == x.shape[axis], f"the axes named {name!r} have sizes {size} and {x.shape[axis]}")
        return axis_sizes

    def _bind_call(
        self, traced: Trace, bound: inspect.BoundArguments, axis_sizes: dict[str, int], device: runtime.Device
    ) -> Runner | str:
        if device.platform.target_type != "cpu":
            return f"{device.platform.backend.value} has no kernels for dynamic axes"
        if traced.escaped or not traced.captures.is_current():
            return "tracing it for other sizes would repeat its side effects"
        # A trace omits the work along an axis of size 0 or 1, so those sizes get templates of their own.
        names = tuple(name for name, size in axis_sizes.items() if size > 1)
        actual_sizes, key = [axis_sizes[name] for name in names], (names, *(x.info.dtype for x in traced.graph.inputs))
        candidates = (x for x in self._generalizations if x.names == names)
        match = next((x for x in candidates if x.template.matches(traced.graph, actual_sizes)), None)
        if not match and names and key not in self._failures:
            try:
                match = self._generalize_call(traced, bound, names, actual_sizes, device)
                self._generalizations = [match, *self._generalizations[: _MAX_TEMPLATES - 1]]
            except Exception as error:  # The function may reject the sizes that it is traced with.
                self._failures[key] = f"{type(error).__name__}: {error}"
        if not match:
            return self._failures.get(key, "no dynamic axis is larger than 1")
        return match.program.bind_shapes([value.shape for value in traced.graph.inputs], None)

    def _generalize_call(
        self,
        traced: Trace,
        bound: inspect.BoundArguments,
        names: tuple[str, ...],
        actual_sizes: Sequence[int],
        device: runtime.Device,
    ) -> _Generalization:
        template = GraphTemplate(
            lambda probe: self._trace_graph(bound, dict(zip(names, probe, strict=True))), len(names)
        )
        if not template.matches(traced.graph, actual_sizes):
            raise sizes.SymbolicSizeError(f"its operations at sizes {actual_sizes} differ from those at other sizes")
        inputs, outputs = ([Port("", x.info) for x in ports] for ports in (traced.graph.inputs, traced.graph.outputs))
        with sizes.collect_constraints():
            digest = template.build_graph(symbols := _create_symbols(len(names))).compute_digest()
        key = cache.compute_key(digest, device.platform, self._options, compute_tuning_digest())
        arguments = device.platform, self._options, key, "a jitted function for all shapes"
        program = compile_dynamic(lambda: template.build_graph(symbols), *arguments, allows_per_image=False)
        assert program
        return _Generalization(names, template, DynamicProgram(device, program, Interface(inputs, outputs)))

    def _trace_graph(self, bound: inspect.BoundArguments, axis_sizes: Mapping[str, int]) -> Graph:
        arguments = dict(bound.arguments)
        for parameter, axes in self._axis_names.items():
            shape = list(arguments[parameter].shape)
            for axis, name in axes.items():
                shape[axis] = axis_sizes.get(name, shape[axis])
            arguments[parameter] = Array(np.empty(shape, arguments[parameter].dtype))
        probe, examples = inspect.BoundArguments(self._signature, arguments), Flattener()
        structure = examples.flatten_tree((probe.args, probe.kwargs))
        return trace_function(self._function, structure, examples, range(len(examples.sources)), Device.CPU).graph


def _create_symbols(count: int) -> list[int]:
    return [sizes.create_symbol(f"axis{index}") for index in range(count)]
