"""A function that is compiled for the shapes and types that it is called with."""

import functools
import itertools
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from tvmnn.array_api import engine
from tvmnn.array_api.array import Array, is_native_layout
from tvmnn.array_api.devices import Device, get_gpu
from tvmnn.array_api.dynamic_axes import AxisNames, DynamicAxes
from tvmnn.array_api.engine import graphs
from tvmnn.array_api.engine.plans import plan_program
from tvmnn.array_api.engine.replay import Replay, get_signature, wrap_results
from tvmnn.array_api.storage import as_tensor
from tvmnn.array_api.tracing import Trace, trace_function
from tvmnn.array_api.trees import Flattener, Structure, is_array, is_array_tuple, set_items, unflatten_tree
from tvmnn.hardware.target import Backend
from tvmnn.importers.parsed_model import GraphParsedModel
from tvmnn.ir.graph import Graph
from tvmnn.models.model import Model
from tvmnn.models.runner import Runner
from tvmnn.models.source import ModelSource
from tvmnn.passes.context import CompileOptions
from tvmnn.remote.open_device import open_device
from tvmnn.runtime import device as runtime
from tvmnn.runtime.cpu import CpuDevice
from tvmnn.support import forks, profiling
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.tuning import tune
from tvmnn.tuning.report import TuningReport

P = ParamSpec("P")
R = TypeVar("R")

#: Evicted calls are traced again, and load their programs from the compilation cache.
MAX_CACHED_CALLS = 64
#: After this many graph changes for one call signature, constants become inputs, which stops recompilation.
_RECOMPILATION_LIMIT = 2
_SCALAR_TYPES = frozenset([bool, int, float, str, type(None)])


class _CompiledGraph:
    def __init__(
        self,
        graph: Graph,
        traced: Trace,
        name: str,
        device: runtime.Device,
        array_device: Device,
        options: CompileOptions,
    ) -> None:
        self.output_types, self.device, self.array_device = traced.output_types, device, array_device
        names = ([f"{role}{n}" for n in range(len(getattr(graph, f"{role}s")))] for role in ("input", "output"))
        self.source = ModelSource.from_parsed_model(GraphParsedModel.from_graph(graph, *names), name)
        self.source.options = options
        program = self.source.get_program(self.source.interface.resolve_shapes(None), device.platform)
        self.plan = plan_program(program, self.output_types) if isinstance(device, CpuDevice) else None
        self._get_runner = functools.cache(lambda: Runner(device, program, len(program.inputs)))
        self._get_executable = functools.cache(lambda: device.load(program))

    def run_program(self, arrays: Sequence[Array]) -> list[Array]:
        if self.array_device is Device.GPU and self.device is get_gpu():
            outputs = list(itertools.starmap(graphs.allocate_on_gpu, self.output_types))
            self._get_executable().bind(list(map(graphs.get_buffer, [*map(_make_dense_on_gpu, arrays), *outputs])))()
            return outputs
        inputs = [x._read_values("running a jitted function") for x in arrays]
        inputs = [data if data.flags.c_contiguous else engine.copy_array(Array(data))._data for data in inputs]
        if self.plan and not profiling.active_profilers:
            self.plan(inputs)
            results = inputs[len(arrays) :][: len(self.output_types)]
        else:
            tensors = zip(self._get_runner().run_program(list(map(as_tensor, inputs))), self.output_types, strict=True)
            results = [data.view(dtype).reshape(shape) for data, (shape, dtype) in tensors]
        return [engine.create_array(data, self.array_device) for data in results]


class _DynamicGraph(_CompiledGraph):
    """One shape of a program for all shapes."""

    def __init__(self, traced: Trace, runner: Runner, device: runtime.Device) -> None:
        self.output_types, self.device, self.array_device = traced.output_types, device, Device.CPU
        self.plan, self._get_runner = None, functools.cache(lambda: runner)


class _TracedCall:
    """A trace and its program. `constants` are the program's inputs after the arguments."""

    def __init__(self, traced: Trace, compiled: _CompiledGraph, constants: list[Array], recompilations: int) -> None:
        self.trace, self.compiled, self.constants = traced, compiled, constants
        self.recompilation_count, self.is_current = recompilations, traced.captures.is_current
        self.fast_path = self._build_fast_path()

    def _build_fast_path(self) -> Replay | None:
        """For dense arrays in host memory."""
        if not self.compiled.plan or self.trace.has_effects or self.constants:
            return None
        result, input_count = self.trace.result, len(self.trace.graph.inputs)
        outputs = [(input_count + index, None) for index in range(len(self.trace.output_types))]
        run = wrap_results(self.compiled.plan, outputs, not is_array(result))
        if is_array(result) or is_array_tuple(result):
            return run
        # A container's index is offset by the dict of keyword arguments and by the array arguments.
        return lambda ndarrays: unflatten_tree(result, iter(run(ndarrays)), [None] * (1 + input_count))

    def run_with_effects(self, arguments: Flattener) -> Any:
        traced = self.trace
        traced.check_arguments(arguments)
        for index in traced.assigned:
            if not (target := x._data if isinstance(x := arguments.sources[index], Array) else x).flags.writeable:
                raise InvalidArgumentError(f"array argument {index}, of shape {target.shape}, is read-only")
        outputs = self.compiled.run_program([*arguments.arrays, *self.constants])
        for index, output_index in traced.assigned.items():
            engine.assign_array(arguments.arrays[index], outputs[output_index])
            if isinstance(source := arguments.sources[index], np.ndarray) and not is_native_layout(source):
                source[...] = arguments.arrays[index]._data  # The array is a converted copy.
        bases = [*arguments.arrays, *outputs]
        for index, alias in traced.aliases.items():
            if (view := alias.rebuild_view(bases[alias.base_index])) is not None:
                outputs[index] = view
        for index, x in traced.escaped.items():
            x._data, x._storage = outputs[index]._data, outputs[index]._storage
            outputs[index] = x
        remaining, objects = iter(outputs), [*arguments.objects, *arguments.sources]
        result = unflatten_tree(traced.result, remaining, objects)
        for index, keys, values in traced.updates:
            set_items(objects[index], keys, unflatten_tree(values, remaining, objects))
        return result


def _make_dense_on_gpu(x: Array) -> Array:
    if not x._storage:
        return graphs.upload_array(x._data)
    return x if x._data.flags.c_contiguous and x._data.nbytes == x._storage.layout.nbytes else engine.copy_array(x)


def _build_flat_key(arguments: Sequence[Any], names: Iterable[str]) -> tuple[Hashable, list[np.ndarray]]:
    """A fast cache key for the most common calls: those with only host arrays, numbers and strings."""
    key: list[Any] = [*names]
    ndarrays = []
    for x in arguments:
        if (arg_type := type(x)) is Array and not x._storage:
            key.append(x._signature or get_signature(x))
            ndarrays.append(x._data)
        elif arg_type is np.ndarray:
            key.append((x.shape, x.strides, x.dtype, x.flags.aligned))
            ndarrays.append(x)
        elif arg_type in _SCALAR_TYPES:
            key.append((arg_type, x or repr(x)))  # 0.0 equals -0.0.
        else:
            return None, ndarrays
    if (count := len(ndarrays)) > 1 and (
        ndarrays[0] is ndarrays[1] if count == 2 else len({*map(id, ndarrays)}) < count
    ):
        key.append(_find_identities(arguments))
    return tuple(key), ndarrays


def _find_identities(objects: Sequence[Any]) -> tuple[int, ...]:
    """For each object, the index of its first occurrence."""
    indices: dict[int, int] = {}
    return tuple([indices.setdefault(id(x), index) for index, x in enumerate(objects)])


class Jitted(Generic[P, R]):
    """The result of `nn.jit`. It is thread-safe."""

    def __init__(
        self,
        function: Callable[P, R],
        backend: Backend | None,
        device: str | None,
        threads: int | None,
        options: CompileOptions,
        dynamic_axes: AxisNames | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._backend, self._device, self._threads = function, backend, device, threads
        self._options = options
        self._dynamic_axes = None if dynamic_axes is None else DynamicAxes(function, dynamic_axes, options)
        self._calls: dict[Structure, _TracedCall] = {}
        self._flat_calls: dict[Hashable, _TracedCall] = {}
        self._compiled: dict[Hashable, _CompiledGraph] = {}
        self._compile_lock = forks.create_lock()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if graphs.tracing_device.get():
            return self._function(*args, **kwargs)
        key, ndarrays = _build_flat_key((*args, *kwargs.values()) if kwargs else args, kwargs)
        call = self._flat_calls.get(key)
        if call and call.fast_path and not profiling.active_profilers and call.is_current():
            return call.fast_path(ndarrays)
        call, arguments = self._find_call(args, kwargs)
        if key is not None and all(data.flags.c_contiguous and is_native_layout(data) for data in ndarrays):
            _insert_bounded(self._flat_calls, key, call)
        return call.run_with_effects(arguments)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def model(self, /, *args: Any, **kwargs: Any) -> Model:
        """The function for arguments like these, as a model to save, profile or inspect. It takes their arrays."""
        call, arguments = self._find_call(args, kwargs, keeps_identity=False)  # A model's inputs are independent.
        if call.trace.escaped:  # Captured objects must not keep arrays that have no values.
            call.run_with_effects(arguments)
        with self._compile_lock:
            compiled = self._compile_graph(call.trace.graph, call.trace, call.compiled.array_device)
        return Model(compiled.source, compiled.device)

    def tune(self, /, *args: Any, **options: Any) -> TuningReport:
        """Tunes the kernels for arguments like these, and uses the result from now on. The options are `nn.tune`'s."""
        report = tune(self.model(*args), **options)
        with self._compile_lock:
            for cache in (self._calls, self._flat_calls, self._compiled):
                cache.clear()
        return report

    def _find_call(
        self, args: Sequence[Any], kwargs: dict[str, Any], keeps_identity: bool = True
    ) -> tuple[_TracedCall, Flattener]:
        structure = (arguments := Flattener()).flatten_tree((args, kwargs))
        identities = _find_identities(arguments.sources) if keeps_identity else tuple(range(len(arguments.sources)))
        if not ((call := self._calls.get(key := (structure, identities))) and call.is_current()):
            with self._compile_lock:
                if not ((call := self._calls.get(key)) and call.is_current()):
                    call = self._trace_call(*key, arguments, call.recompilation_count + 1 if call else 0, args, kwargs)
                    _insert_bounded(self._calls, key, call)
        return call, arguments

    def _trace_call(
        self,
        structure: Structure,
        identities: Sequence[int],
        arguments: Flattener,
        recompilation_count: int,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> _TracedCall:
        array_device = Device.GPU if any(x.device is Device.GPU for x in arguments.arrays) else Device.CPU
        graph = (traced := trace_function(self._function, structure, arguments, identities, array_device)).graph
        if self._dynamic_axes and array_device is Device.CPU and not recompilation_count:
            device = self._open_device(array_device)
            if runner := self._dynamic_axes.find_runner(traced, args, kwargs, device):
                return _TracedCall(traced, _DynamicGraph(traced, runner, device), [], 0)
        if recompilation_count and (compiled := self._compiled.get(_get_program_key(graph, traced, array_device))):
            return _TracedCall(traced, compiled, [], recompilation_count - 1)
        constants = [x for x in graph.values if x.array is not None and recompilation_count >= _RECOMPILATION_LIMIT]
        graph = Graph([*graph.inputs, *constants], graph.outputs, graph.nodes).clone_graph() if constants else graph
        inputs = [Array(np.array(x.array, order="C")) for x in constants]
        return _TracedCall(traced, self._compile_graph(graph, traced, array_device), inputs, recompilation_count)

    def _open_device(self, array_device: Device) -> runtime.Device:
        backend = self._backend or (Backend.GPU_ACC if array_device is Device.GPU else Backend.CPU_ACC)
        is_local_gpu = backend is Backend.GPU_ACC and self._device is None
        return get_gpu() if is_local_gpu else open_device(backend, self._device, self._threads)

    def _compile_graph(self, graph: Graph, traced: Trace, array_device: Device) -> _CompiledGraph:
        if (compiled := self._compiled.get(key := _get_program_key(graph, traced, array_device))) is None:
            name, device = getattr(self._function, "__name__", "the function"), self._open_device(array_device)
            compiled = _CompiledGraph(graph, traced, name, device, array_device, self._options)
            _insert_bounded(self._compiled, key, compiled)
        return compiled


def _get_program_key(graph: Graph, traced: Trace, array_device: Device) -> Hashable:
    return graph.compute_digest(), *traced.output_types, array_device


def _insert_bounded(cache: dict[Any, Any], key: Hashable, value: object) -> None:
    cache[key] = value
    for oldest in list(cache)[:-MAX_CACHED_CALLS]:
        cache.pop(oldest, None)
