"""Tuning records: the best knobs for a workload on a target, as JSON Lines."""

import contextlib
import fcntl
import functools
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from tvmnn.compiler.format1 import migrate_workload
from tvmnn.compiler.plan import ExecutionPlan, KernelSpec
from tvmnn.hardware.target import Backend, Platform
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.ir.values import Node
from tvmnn.schedules import SCHEDULE_VERSION, InheritedKnobs, Knobs
from tvmnn.support import settings
from tvmnn.support.errors import Error
from tvmnn.support.files import translate_write_errors
from tvmnn.support.serialization import compute_digest, to_builtins

FORMAT_VERSION = 2

_POINT_ZERO = re.compile(rb"\.0(?=[,\]}])")
#: The target fields in a key: the hardware properties that affect generated code. Names and core counts do not,
#: and cost estimates only select the defaults, which a measurement replaces.
_KEY_FIELDS = (
    *("kind", "family", "features", "registers"),
    *("triple", "cpu", "in_order", "vector_bytes", "l1_cache", "l2_cache"),
    *("compute_units", "items_per_unit", "warp", "max_work_group", "device", "driver"),
)
#: Format version 1 detected these cores as generic.
_GENERIC_IN_FORMAT1 = ("cortex-a35", "cortex-a510", "cortex-a520", "neoverse-v2")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """`workload` and `target` are builtin types, so that a record stays readable when their classes change."""

    format: int = FORMAT_VERSION
    workload: dict[str, Any]
    knobs: Knobs  # Empty if the defaults were fastest.
    seconds: float | None
    default_seconds: float | None
    trials: int
    origin: Literal["measured", "estimated"] = "measured"
    schedule_version: int = SCHEDULE_VERSION
    threads: int
    target: dict[str, Any]

    @property
    def key(self) -> str:
        return _compute_key(self.workload, self.target, self.threads, self.schedule_version)


class PlanWorkload(msgspec.Struct, frozen=True, tag_field="primitive", tag="ExecutionPlan"):
    """The workload of a whole graph's record."""

    structure: str  # A digest of the lowered graph.


Workload = PrimitiveOp | PlanWorkload


class _Header(msgspec.Struct):
    format: int


def compute_record_key(operation: Workload, platform: Platform) -> str:
    return _compute_key(to_builtins(operation), to_builtins(platform.target), platform.threads, SCHEDULE_VERSION)


def get_target_key(target: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of `target` that a record must match. An absent field equals a false or empty one."""
    fields = {name: target[name] for name in _KEY_FIELDS if target.get(name)}
    return {name: sorted(x, key=str) if isinstance(x, list | tuple) else x for name, x in fields.items()}


def get_user_log_directory() -> Path:
    return settings.get_data_directory() / "tuning_logs"


def list_log_paths() -> list[Path]:
    """Returns the logs that compilation reads: the packaged ones, then the user's. Skips inaccessible directories."""
    directories = filter(os.path.isdir, (settings.PACKAGE_DIR / "tuning_logs", get_user_log_directory()))
    return [path for directory in directories for path in sorted(directory.glob("*.[jJ][sS][oO][nN][lL]"))]


def find_record(operation: Workload, platform: Platform, paths: Sequence[Path] | None = None) -> Record | None:
    """Prefers measured records to estimated ones, then the user's to packaged ones, then later to earlier ones."""
    return _find_best_record(operation, platform, list(map(_load_index, list_log_paths() if paths is None else paths)))


def list_records(paths: Sequence[Path]) -> list[Record]:
    """Returns the records in `paths` that have the current SCHEDULE_VERSION."""
    records = (record for path in paths for record in _load_index(path).values())
    return [record for record in records if record.schedule_version == SCHEDULE_VERSION]


def find_kernel_knobs(plan: ExecutionPlan) -> list[Knobs]:
    """Returns the knobs of each of `plan.kernels`. A band without a record inherits those of its whole layer."""
    if not settings.is_tuning_enabled() or plan.platform.backend is Backend.CPU_REF:
        return [{} for _ in plan.kernels]
    logs = list(map(_load_index, list_log_paths()))

    def find_knobs(layer: Node[Any], spec: KernelSpec) -> Knobs:
        if record := _find_best_record(spec.node.operation, spec.platform, logs):
            return record.knobs
        platforms = dict.fromkeys([spec.platform, plan.platform]) if spec.node is not layer else {}
        records = (_find_best_record(layer.operation, platform, logs) for platform in platforms)
        return next((InheritedKnobs(record.knobs) for record in records if record), {})

    return list(map(find_knobs, (node for step in plan.leaf_steps for node in step.nodes), plan.kernels))


def find_operation_knobs(operation: PrimitiveOp, platform: Platform) -> Knobs:
    is_tuned = settings.is_tuning_enabled() and platform.backend is not Backend.CPU_REF
    record = _find_best_record(operation, platform, list(map(_load_index, list_log_paths()))) if is_tuned else None
    return record.knobs if record else {}


def append_line(path: Path, record: msgspec.Struct) -> None:
    """Appends `record` durably. Processes can share `path`, and a full disk leaves it unchanged."""
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b", buffering=0) as file, contextlib.ExitStack() as unlocking:
            fcntl.flock(file, fcntl.LOCK_EX)
            unlocking.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A child that is forked now keeps the file open.
            size = file.seek(0, os.SEEK_END)
            # A crash can leave a partial line, which must be terminated first.
            has_partial_line = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
            line = b"\n" * has_partial_line + msgspec.json.format(msgspec.json.encode(record), indent=0) + b"\n"
            if file.write(line) != len(line):
                file.truncate(size)
                raise OSError(0, "the disk is full")
            os.fsync(file.fileno())


def read_lines(path: Path, record_type: type[msgspec.Struct]) -> list[Any]:
    """Decodes each line of `path` as a `record_type`. Invalid lines are skipped, with one warning."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError as error:
        warnings.warn(f"cannot read {path}: {error.strerror}", stacklevel=2)
        return []
    records, errors = [], []
    for line_number, line in enumerate(lines, 1):
        try:
            if not line.strip():
                continue
            if (version := msgspec.json.decode(line, type=_Header).format) in (1, FORMAT_VERSION):
                record = msgspec.json.decode(line, type=record_type)
                msgspec.msgpack.encode(record)  # Digests support only 64-bit numbers.
                records.append(_migrate_record(record) if version == 1 else record)
            else:
                errors.append(f"line {line_number} has format version {version}, which needs a newer tvmnn")
        except (msgspec.DecodeError, RecursionError, OverflowError, Error, LookupError, TypeError) as error:
            errors.append(f"line {line_number} is corrupt ({error})")
    if errors:
        warnings.warn(f"{path}: skipped {len(errors)} line(s); {errors[0]}", stacklevel=2)
    return records


def _migrate_record(record: Any) -> Any:
    if isinstance(record, Record):
        workload, target = migrate_workload(record.workload), _to_format1_target(record.target)
        record = msgspec.structs.replace(record, workload=workload, target=target)
    return msgspec.structs.replace(record, format=FORMAT_VERSION)


def _to_format1_target(target: dict[str, Any]) -> dict[str, Any]:
    """Resets the Arm fields that format version 1 misdetected. It counted a shared L2 cache in full for each core."""
    if target.get("family") != "arm_cpu":
        return target
    generic = {"cpu": "generic", "in_order": False} if target.get("cpu") in _GENERIC_IN_FORMAT1 else {}
    return {**target, **generic, "l2_cache": None}


def _compute_key(workload: dict[str, Any], target: dict[str, Any], threads: int, schedule_version: int) -> str:
    """Hashes the JSON text, in which infinity is null. 1.0 is normalized to 1, as other JSON tools write it."""
    text = msgspec.json.encode((workload, get_target_key(target), threads, schedule_version), order="sorted")
    return compute_digest(_POINT_ZERO.sub(b"", text))


def _find_best_record(operation: Workload, platform: Platform, logs: Sequence[dict[str, Record]]) -> Record | None:
    """An exact target match takes precedence over a record migrated from format version 1."""
    workload, target = to_builtins(operation), to_builtins(platform.target)
    targets = [target] if (migrated := _to_format1_target(target)) is target else [migrated, target]
    keys = [_compute_key(workload, variant, platform.threads, SCHEDULE_VERSION) for variant in targets]
    return functools.reduce(_select_preferred_record, (log[key] for key in keys for log in logs if key in log), None)


def _select_preferred_record(earlier: Record | None, later: Record) -> Record:
    return earlier if earlier and (earlier.origin, later.origin) == ("measured", "estimated") else later


#: Each log's modification time and size when it was last read, and its best record for each key.
_indices: dict[Path, tuple[tuple[int, int], dict[str, Record]]] = {}


def _load_index(path: Path) -> dict[str, Record]:
    try:
        status = path.stat()
    except OSError:
        return {}
    state = status.st_mtime_ns, status.st_size
    if path not in _indices or _indices[path][0] != state:
        index: dict[str, Record] = {}
        for record in read_lines(path, Record):
            key = record.key
            index[key] = _select_preferred_record(index.get(key), record)
        _indices[path] = state, index
    return _indices[path][1]
