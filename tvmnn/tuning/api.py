"""`nn.tune`: checks the arguments, and fills in those that the workloads imply."""

import math
import numbers
import os
from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import TypeVar

from tvmnn.compiler.tuning_log import get_user_log_directory, list_log_paths, list_records
from tvmnn.hardware.host import count_usable_cpus
from tvmnn.hardware.target import Backend, Platform
from tvmnn.importers.parsed_model import Shapes
from tvmnn.models.tuned_shapes import mark_as_tuned
from tvmnn.passes.context import CompileOptions
from tvmnn.remote.open_device import validate_threads
from tvmnn.support import settings
from tvmnn.support.errors import InvalidArgumentError
from tvmnn.support.files import translate_write_errors
from tvmnn.tuning.report import TuningReport

T = TypeVar("T")

_MAX_WORKERS = 8


def tune(
    workloads: object,
    *,
    trials: int | None = None,
    seconds: float | None = None,
    backend: str | Backend | None = None,
    device: str | Sequence[str | None] | None = None,
    threads: int | None = None,
    shapes: Shapes | None = None,
    precision: str | None = None,
    signature_key: str | None = None,
    log: str | os.PathLike[str] | None = None,
    again: bool = False,
    workers: int | None = None,
    wait: float = 300,
    progress: bool = True,
) -> TuningReport:
    """Searches for faster knobs, and records them for whatever is constructed or loaded afterwards.

    `workloads` is a workload, a (layer type, queue descriptor, WorkloadInfo), a model, the path of a job or a model,
    or a list of those. `trials` limits each task, and `seconds` the whole job. `backend`, `device`, `threads` and
    `precision` default to those of the workloads. `shapes` fixes a model's dynamic inputs, and `signature_key` selects
    a signature of a model file. `log` names a .jsonl file that receives the records instead of the user's log. `again`
    also tunes kernels that have a record. `workers` processes compile, and the job fails when no board has been
    connected for `wait` seconds.
    """
    # Imported here to keep `import tvmnn` fast.
    from tvmnn.compiler.process_pool import ProcessPool
    from tvmnn.remote.address import Address, parse_address
    from tvmnn.remote.device import RemoteDevice
    from tvmnn.tuning.budget import DEFAULT_TRIALS, MAX_TRIALS, Budget
    from tvmnn.tuning.device_pool import DevicePool
    from tvmnn.tuning.job import run_job
    from tvmnn.tuning.tasks import SelectedPlans, TaskSource, read_tuning_inputs
    from tvmnn.tuning.tuner import Job

    _check_positive(numbers.Integral, "integer", trials=trials, workers=workers)
    _check_positive(numbers.Real, "number", seconds=seconds, wait=wait or 0)
    budget = Budget(trials or (MAX_TRIALS if seconds else DEFAULT_TRIALS), seconds)
    inputs = list(read_tuning_inputs(workloads, shapes, signature_key))
    devices = [x.device for x in inputs if x.device]

    backend = backend or _get_common_value("backend", {x.platform.backend for x in devices}, Backend.CPU_ACC)
    if (backend := Backend.parse(backend)) is Backend.CPU_REF:
        raise InvalidArgumentError("CpuRef has no knobs: tune for CpuAcc or GpuAcc")
    if device is None:
        platforms = {x.platform for x in devices if x.platform.backend is backend}
        used_addresses = {x.connection.address if isinstance(x, RemoteDevice) else Address() for x in devices}
        addresses = [_get_common_value("device", used_addresses, Address())]
        if threads is None:
            threads = _get_common_value("threads", {platform.threads for platform in platforms}, None)
    else:
        platforms = set()
        device_list = device if isinstance(device, list | tuple) else [device]
        addresses = list(dict.fromkeys(Address() if text is None else parse_address(text) for text in device_list))
    if not addresses:
        raise InvalidArgumentError(f"the list of devices is empty: device={device!r}")
    if not inputs:
        raise InvalidArgumentError(f"there is nothing to tune in {workloads!r}")
    if precision is None:
        precision = _get_common_value("precision", {x.precision for x in inputs if x.precision}, "float32")
    tasks = TaskSource([x.graph for x in inputs], CompileOptions(precision=precision))

    def call_on_task(
        function: Callable[..., T], platform: Platform, plans: SelectedPlans | None, index: int, *arguments: object
    ) -> T:
        task = tasks.get_tasks(platform, plans)[index]
        return function(task.graph, task.platform, *arguments)

    explicit_logs = _prepare_log_paths(log)
    known_logs = [*list_log_paths(), *explicit_logs] if settings.is_tuning_enabled() else []
    job = Job(
        tasks,
        budget,
        DevicePool(addresses, backend, validate_threads(threads), wait),
        ProcessPool(call_on_task, min(workers or _MAX_WORKERS, count_usable_cpus())),
        log_path=explicit_logs[0] if explicit_logs else get_user_log_directory() / "records.jsonl",
        existing_logs=[] if again else explicit_logs or known_logs,
        targets={platform.target for platform in platforms},
        hints=list_records(list(dict.fromkeys(known_logs))),
    )
    for graph, interface in ((x.graph, x.interface) for x in inputs if x.interface):
        mark_as_tuned(interface, [value.shape for value in graph.inputs[: len(interface.inputs)]])
    return run_job(job, progress)


def _check_positive(number_type: type, type_name: str, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not (isinstance(value, number_type) and 0 < value < math.inf):
            raise InvalidArgumentError(f"{name} must be a positive {type_name}, got {value!r}")


def _get_common_value(name: str, values: Set[T], default: T) -> T:
    if len(values) > 1:
        raise InvalidArgumentError(f"the workloads have {len(values)} different values of {name}: pass {name}=")
    return next(iter(values), default)


def _prepare_log_paths(log: object) -> list[Path]:
    """Returns the path in `log` as a list, or [] for None. An unwritable path raises before tuning starts."""
    if log is None:
        return []
    if not isinstance(log, str | os.PathLike) or Path(log).suffix.lower() != ".jsonl":
        raise InvalidArgumentError(f"the log's name must end in .jsonl, got {log!r}")
    path = Path(os.path.expanduser(log))
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
    return [path]
