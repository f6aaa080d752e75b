"""tvmnn tune"""

from pathlib import Path
from typing import Any

import click

from tvmnn.cli.model_options import PATH, precision_option, shape_option, signature_option
from tvmnn.cli.output import json_option, print_json
from tvmnn.tuning import tune


@click.command("tune", short_help="Find faster knobs for models or jobs.")
@click.argument("files", nargs=-1, required=True, type=PATH)
@click.option("--trials", type=int, help="The most for each workload.  [default: 64, or 512 with --seconds]")
@click.option("--seconds", type=float, help="The time for the whole job.")
@click.option("--backend", default="CpuAcc", show_default=True, help="CpuAcc or GpuAcc.")
@click.option("--device", "devices", multiple=True, help="ssh://…, rpc://… or tracker://…; may be repeated.")
@click.option("--threads", type=int, help="The kernels' threads.  [default: the big cores]")
@click.option("--log", type=PATH, help="A .jsonl file for the records, in place of your own log.")
@click.option("--again", is_flag=True, help="Also tune what has a record.")
@click.option("--workers", type=int, help="Processes that compile.  [default: one for each core, at most 8]")
@click.option("--wait", type=float, default=300, show_default=True, help="Seconds to wait for a board to come back.")
@precision_option
@shape_option
@signature_option
@json_option
def command(files: tuple[Path, ...], devices: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Find faster knobs for the workloads of FILES: TOML jobs or models. After Ctrl-C, a new run goes on."""
    report = tune(files, device=devices or None, **options)
    if as_json:
        print_json(report)
    else:
        click.echo(report)
    if failed := [result for result in report.results if result.outcome == "failed"]:
        raise click.ClickException(f"{len(failed)} workload(s) failed; {failed[0].workload}: {failed[0].faults[-1]}")
