"""Checks, times and tunes on one device, for a report that its owner can publish.

The report contains no user-supplied names and no error messages, because those contain hosts and paths.
"""

import hashlib
import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from tvmnn.benchmark.layers import compare_layer
from tvmnn.benchmark.models import compare_model
from tvmnn.benchmark.timing import Comparison, compute_mean_speedup
from tvmnn.cli.output import format_ratio, format_seconds, format_value
from tvmnn.hardware.target import Backend, Target
from tvmnn.importers.parsed_model import Shapes
from tvmnn.ir.graph import Graph
from tvmnn.layers.accuracy import generate_sample_inputs
from tvmnn.layers.examples import Case
from tvmnn.models.comparison import compare_layers
from tvmnn.models.loading import open_source
from tvmnn.remote.address import Address
from tvmnn.remote.device import RemoteDevice
from tvmnn.remote.open_device import open_device
from tvmnn.support.errors import Error, UnimplementedError
from tvmnn.support.serialization import escape_unprintable, to_builtins
from tvmnn.support.settings import VERSION
from tvmnn.tuning import TuningResult, tune

LAYER_SECONDS, MODEL_SECONDS = 0.1, 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReportCase:
    name: str
    graph: Graph
    inputs: Callable[[], Sequence[np.ndarray]]
    #: Takes the keywords `backend`, `device` and `threads`. If None, the case is checked but not timed.
    compare: Callable[..., Comparison] | None = None

    @classmethod
    def from_case(cls, case: Case, is_timed: bool) -> "ReportCase":
        compare = partial(compare_layer, case, seconds=LAYER_SECONDS) if is_timed else None
        generate_arrays = case.generate_constants_and_inputs
        graph = Graph.of(case.operation, generate_arrays()[0])
        return cls(case.name, graph, lambda: generate_arrays()[1], compare)

    @classmethod
    def from_model(cls, path: Path, shapes: Shapes | None) -> "ReportCase":
        """The name is a content hash, which identifies a public model and reveals nothing about a private one."""
        compare = partial(compare_model, path, shapes, seconds=MODEL_SECONDS)
        source, _ = open_source(path)
        graph = source.build_graph(source.interface.resolve_shapes(shapes))
        infos = [tensor.info for tensor in graph.inputs[: len(source.interface.inputs)]]
        name = f"{source.format} model with SHA-256 {hashlib.sha256(source.read_content()).hexdigest()[:16]}"
        return cls(name, graph, lambda: generate_sample_inputs(infos), compare)


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["agrees", "unsupported", "differs", "failed"]
    detail: str = ""


@dataclass
class DeviceReport:
    backend: Backend
    target: Target
    system: dict[str, str]
    emulated: bool
    version: str = VERSION
    checks: list[Check] = field(default_factory=list)
    times: list[Comparison] = field(default_factory=list)
    tuning: list[TuningResult] = field(default_factory=list)
    is_complete: bool = False

    @property
    def failed_checks(self) -> list[Check]:
        return [check for check in self.checks if check.outcome in ("differs", "failed")]


class ReportRunner:
    """`threads` defaults to 1 and the big core count. `track` displays progress over a list."""

    def __init__(
        self, backend: Backend, device: str | None, threads: Sequence[int], track: Callable[..., Iterable[Any]]
    ) -> None:
        self._backend, self._device, self._track = backend, device, track
        devices = [self._open_device(count) for count in threads or (1, None)]
        self._thread_counts = sorted({x.platform.threads for x in devices})
        self._tested_device = first = devices[0]  # Keeps the session open, so that ssh asks for a password only once.
        self.report = DeviceReport(backend, first.platform.target, first.get_system_info(), first.emulated)

    def run(self, cases: Sequence[ReportCase], output_directory: Path, tuning_seconds: float) -> None:
        """Times only the cases with correct results, and none on an emulator."""
        timed_cases = []
        for case in self._track(cases, description="Checking"):
            self.report.checks.append(check := self._check_case(case))
            if check.outcome == "agrees" and case.compare and not self.report.emulated:
                timed_cases.append(case)
        jobs = list(itertools.product(self._thread_counts, timed_cases))
        for threads, case in self._track(jobs, description="Timing"):
            self._time_case(case, threads)
        for threads in self._thread_counts if timed_cases and tuning_seconds else ():
            graphs, seconds = [case.graph for case in timed_cases], tuning_seconds / len(self._thread_counts)
            options: dict[str, Any] = {"backend": self._backend, "device": [self._device], "threads": threads}
            results = tune(graphs, seconds=seconds, log=output_directory / self.log_name, **options).results
            self.report.tuning += [replace(x, faults=list(map(_extract_signal_name, x.faults))) for x in results]
        self.report.is_complete = True

    @property
    def log_name(self) -> str:
        return re.sub(r"[^\w-]+", "-", self.report.target.name) + ".jsonl"

    def _open_device(self, threads: int | None) -> RemoteDevice:
        """Even the local device runs in a subprocess, so that a crash fails only one check."""
        return cast(RemoteDevice, open_device(self._backend, self._device or Address(), threads))

    def _check_case(self, case: ReportCase) -> Check:
        self._tested_device = self._open_device(self._thread_counts[-1])
        layers = compare_layers(case.graph, case.inputs(), self._tested_device, open_device(Backend.CPU_REF))
        try:
            mismatch = next((layer for layer in layers if layer.fault), None)
        except UnimplementedError:
            return Check(case.name, "unsupported")
        except Error as error:
            return _record_failure(case, error)
        if mismatch:
            return Check(case.name, "differs", f"{mismatch.operation}: by up to {mismatch.largest_difference:.3g}")
        return Check(case.name, "agrees")

    def _time_case(self, case: ReportCase, threads: int) -> None:
        assert case.compare
        try:
            comparison = case.compare(backend=self._backend, device=self._device, threads=threads)
            self.report.times.append(replace(comparison, name=case.name, notes=[]))
        except Error as error:
            self.report.checks.append(_record_failure(case, error))


def _record_failure(case: ReportCase, error: Error) -> Check:
    log.warning("%s: %s", case.name, error)
    return Check(case.name, "failed", f"{type(error).__name__} {_extract_signal_name(str(error))}".strip())


def _extract_signal_name(message: str) -> str:
    return "".join(re.findall(r"crashed with (SIG[A-Z]+)", message)[:1])


def summarize_report(report: DeviceReport) -> list[str]:
    """Returns one sentence for each section of `report`."""
    outcomes = Counter(check.outcome for check in report.checks)
    lines = ["This run did not finish."] * (not report.is_complete)
    lines += ["The device is emulated, so nothing was timed or tuned."] * report.emulated
    lines.append(f"Checks against CpuRef: {_format_counts(outcomes)}.")
    for threads in sorted({row.threads for row in report.times}):
        rows = [row for row in report.times if row.threads == threads and row.peers]
        if mean := compute_mean_speedup(rows):
            speedup = f"the geometric mean speed-up over the faster peer is {format_ratio(mean)}"
            lines.append(f"Untuned on {threads} thread(s), {speedup}, in {len(rows)} case(s).")
    if report.tuning:
        lines.append(f"Kernels in tuning: {_format_counts(Counter(result.outcome for result in report.tuning))}.")
    return lines


def format_report(report: DeviceReport) -> str:
    engines = list(dict.fromkeys(name for row in report.times for name in row.peers))
    times = ([x.name, x.threads, *map(format_seconds, (x.untuned, *map(x.peers.get, engines)))] for x in report.times)
    tuning = (
        [x.workload, x.threads, *map(format_seconds, (x.default_seconds, x.seconds)), x.outcome, len(x.faults)]
        for x in report.tuning
        if x.seconds or x.faults
    )
    failures = ([check.name, check.outcome, check.detail] for check in report.failed_checks)
    target_description = f"{'an emulated ' * report.emulated}{_escape_markdown(report.target.name)}"
    sections = [
        f"# tvmnn {report.version}: {report.backend.value} on {target_description}",
        "\n".join(f"- {line}" for line in summarize_report(report)),
        _format_section("Failures", ["Case", "Outcome", "Detail"], failures),
        _format_section("System", ["Property", "Value"], report.system.items()),
        _format_section("Target", ["Property", "Value"], to_builtins(report.target).items()),
        _format_section("Untuned times", ["Case", "Threads", "tvmnn", *engines], times),
        _format_section("Tuning", ["Kernel", "Threads", "Untuned", "Tuned", "Outcome", "Errors"], tuning),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _format_counts(outcomes: Counter[Any]) -> str:
    return ", ".join(f"{outcome} {count}" for outcome, count in outcomes.items()) or "none"


def _format_section(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(_escape_markdown, row))} |" for row in (headings, ["---"] * len(headings), *rows)]
    return "\n".join([f"## {title}", "", *lines]) if len(lines) > 2 else ""


def _escape_markdown(value: object) -> str:
    return re.sub(r"([\\|<\[`*])", r"\\\1", escape_unprintable(format_value(value)))
