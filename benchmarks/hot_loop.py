"""The loops in which a layer or a model executes most of its instructions, on an emulated Arm core.

A loop should fit a quarter of the instruction cache. Cycles are llvm-mca's estimate for one pass, with no cache miss.
"""

from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.counting.cases import CPUS, models_argument, only_option, select_cases
from benchmarks.counting.loops import find_loops
from benchmarks.counting.tracer import ENGINES, trace_jobs
from tvmnn.cli.output import print_table
from tvmnn.hardware import find_target
from tvmnn.support.errors import UnimplementedError

# llvm-mca's own cortex-a76 is the model of the A57.
PIPELINES = ("neoverse-n1", "cortex-a55")


@click.command(help=__doc__)
@models_argument
@only_option
@click.option("--cpu", type=click.Choice(CPUS), default=CPUS[0], show_default=True)
@click.option("--engine", type=click.Choice(list(ENGINES)), default="tvmnn", show_default=True)
@click.option("--loops", "max_loops", type=click.IntRange(1), default=1, show_default=True, help="For each case.")
@click.option("--listing", is_flag=True, help="Print each loop's instructions, and how often each ran.")
def main(models: Sequence[Path], only: str, cpu: str, engine: str, max_loops: int, listing: bool) -> None:
    cases, limit, rows = select_cases(only, models), find_target(cpu).instruction_cache // 4, []
    try:
        traces = trace_jobs(engine, cpu, [case.create_job(engine, cpu) for case in cases])
    except UnimplementedError as error:
        raise click.ClickException(f"{engine} cannot run a case: {error}") from None
    for case, run in zip(cases, traces, strict=True):
        if run.refusal:
            click.echo(f"{case.name}: {run.refusal}")
        for loop in find_loops(run)[:max_loops]:
            if listing:
                click.echo("\n".join([case.name, *(f"{line.run_count:>12,}  {line.text}" for line in loop.body)]))
            size = f"{loop.size:,}{' TOO LARGE' * (loop.size > limit)}"
            metrics = [
                f"{run.count:,}",
                f"{loop.count / run.count:.0%}",
                size,
                f"{loop.vector_fraction:.0%}",
                loop.spills,
            ]
            rows.append(
                [case.name, *metrics, *(f"{loop.estimate_iteration_cycles(pipeline):.1f}" for pipeline in PIPELINES)]
            )
    headings = ["Case", "Instructions", "In the loop", f"Bytes, of {limit:,}", "Vector", "Spills"]
    print_table([*headings, *(f"Cycles, {pipeline}" for pipeline in PIPELINES)], rows)


if __name__ == "__main__":
    main()
