"""The results of a tuning job."""

import io
import itertools
from dataclasses import dataclass, field
from typing import Literal

from tvmnn.schedules import Knobs

Outcome = Literal["tuned", "default kept", "already tuned", "no knobs", "not reached", "too busy", "failed"]


@dataclass(frozen=True)
class TuningResult:
    """One workload on one target. `knobs` is empty where the default stays."""

    workload: str
    target: str
    threads: int
    uses: int  # How many times the job runs it.
    outcome: Outcome
    default_seconds: float | None = None
    seconds: float | None = None
    knobs: Knobs = field(default_factory=dict)
    trials: int = 0  # In this run.
    faults: list[str] = field(default_factory=list)  # The error messages of failed trials, or of the workload itself.
    is_plan: bool = False  # Whether the knobs are those of a whole graph, whose times include its kernels'.

    @property
    def speedup(self) -> float | None:
        return self.default_seconds / self.seconds if self.default_seconds and self.seconds else None


@dataclass(frozen=True, repr=False)
class TuningReport:
    """Printing it gives the before-and-after table."""

    results: list[TuningResult]
    seconds: float

    @property
    def trials(self) -> int:
        return sum(result.trials for result in self.results)

    def __repr__(self) -> str:
        lines = []
        for (target, threads), group in itertools.groupby(self.results, lambda result: (result.target, result.threads)):
            lines += [f"{target}, {threads} thread(s)", *_format_table(list(group))]
        lines += [f"{x.workload}: {len(x.faults)} fault(s), the last: {x.faults[-1]}" for x in self.results if x.faults]
        return "\n".join([*lines, f"{self.trials} trials in {self.seconds:.1f} s"])


def _format_table(results: list[TuningResult]) -> list[str]:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    numeric_columns = (Column(heading, justify="right") for heading in ("Before µs", "After µs", "Speed-up", "Trials"))
    table = Table(*numeric_columns, "Outcome", "Workload", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for result in results:
        name = result.workload + f" ({result.uses} times)" * (result.uses > 1)
        table.add_row(*_format_times(result.default_seconds, result.seconds), str(result.trials), result.outcome, name)
    kernels = [result for result in results if not result.is_plan]
    totals = [(x.uses * x.default_seconds, x.uses * x.seconds) for x in kernels if x.default_seconds and x.seconds]
    if len(totals) > 1:
        table.add_row(*_format_times(*map(sum, zip(*totals, strict=True))), "", "", "All kernels that have both times")
    text = io.StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None, force_jupyter=False).print(table)
    heading, rule, *rows = map(str.rstrip, text.getvalue().splitlines())
    return [heading, rule[: len(heading)], *rows]


def _format_times(before: float | None, after: float | None) -> list[str]:
    times = [f"{time * 1e6:,.2f}" if time else "–" for time in (before, after)]
    return [*times, f"{before / after:.2f}×" if before and after else "–"]
