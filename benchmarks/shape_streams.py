"""Times streams of requests in which every shape is new, against ONNX Runtime and the static kernels.

    python -m benchmarks.shape_streams --text minilm.onnx --detector det.onnx --recognizer rec.onnx

Each engine runs in a process of its own, which gives its peak memory. The first request starts from an empty cache.
"""

import concurrent.futures
import math
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

Shape = tuple[int, ...]
Request = dict[str, np.ndarray]

#: The shapes that each kind of model sees in use. OCR resizes a page to multiples of 32, and a line to 48 rows.
STREAMS: dict[str, list[Shape]] = {
    "text": [(1, length) for length in range(6, 56)],
    "detector": [(1, 3, height, width) for height in range(320, 737, 96) for width in range(416, 961, 160)],
    "classifier": [(batch, 3, 48, width) for batch in (1, 3, 6) for width in range(64, 193, 16)],
    "recognizer": [(batch, 3, 48, width) for batch in (1, 4) for width in range(120, 700, 53)],
}
PASS_COUNT = 3


def make_request(shape: Shape) -> Request:
    generator = np.random.default_rng(0)
    if len(shape) == 4:
        return {"x": generator.standard_normal(shape, np.float32)}
    ids = generator.integers(1000, 30000, shape)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def load_engine(engine: str, path: Path, threads: int, shape: Shape) -> Callable[[Request], Any]:
    if engine == "onnxruntime":
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options)
        return lambda request: session.run(None, request)
    import tvmnn as nn

    shapes = dict.fromkeys(make_request(shape), shape) if engine == "static" else None
    return nn.load(path, threads=threads, shapes=shapes).run


def measure_stream(engine: str, path: Path, threads: int, shapes: Sequence[Shape]) -> tuple[float, np.ndarray, float]:
    """Returns the seconds to the first result, each request's best seconds, and the peak memory in MiB."""
    start = time.perf_counter()
    (run := load_engine(engine, path, threads, shapes[0]))(make_request(shapes[0]))
    first_seconds, seconds = time.perf_counter() - start, np.full(len(shapes), np.inf)
    for index in [*np.random.default_rng(0).permutation(len(shapes))] * PASS_COUNT:
        request, start = make_request(shapes[index]), time.perf_counter()
        run(request)
        seconds[index] = min(seconds[index], time.perf_counter() - start)
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return first_seconds, seconds, int(peak_kib) / 1024


def measure_in_process(*arguments: Any) -> tuple[float, np.ndarray, float]:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_stream, *arguments).result()


@click.command(help=__doc__)
@click.option("--text", type=Path, help="A BERT encoder, such as all-MiniLM-L6-v2.")
@click.option("--detector", type=Path, help="PP-OCR's text detector.")
@click.option("--classifier", type=Path, help="PP-OCR's direction classifier.")
@click.option("--recognizer", type=Path, help="PP-OCR's text recognizer.")
@click.option("--threads", "thread_counts", type=int, multiple=True, default=(1, 2), show_default=True)
@click.option("--static-shapes", default=2, show_default=True, help="How many shapes to compile static kernels for.")
def main(thread_counts: Sequence[int], static_shapes: int, **paths: Path | None) -> None:
    columns = "Stream", "Threads", "First s", "ms", "ORT ms", "Over ORT", "Of static", "MiB", "ORT MiB", "Compile MiB"
    click.echo(" | ".join(columns))
    speedups = []
    for name, path in ((name, path) for name, path in paths.items() if path):
        shapes = STREAMS[name]
        sampled = [len(shapes) * (2 * index + 1) // (2 * static_shapes) for index in range(static_shapes)]
        for threads in thread_counts:
            with tempfile.TemporaryDirectory() as os.environ["TVMNN_CACHE_DIR"]:
                first_seconds, _, compile_mib = measure_in_process("dynamic", path, threads, shapes[:1])
                _, seconds, mib = measure_in_process("dynamic", path, threads, shapes)
                _, peer_seconds, peer_mib = measure_in_process("onnxruntime", path, threads, shapes)
                static = [measure_in_process("static", path, threads, [shapes[index]])[1][0] for index in sampled]
            speedups.append(peer_seconds.sum() / seconds.sum())
            share = sum(static) / seconds[sampled].sum() if sampled else math.nan
            times = f"{first_seconds:.1f} | {1e3 * seconds.mean():.2f} | {1e3 * peer_seconds.mean():.2f}"
            memory = f"{mib:.0f} | {peer_mib:.0f} | {compile_mib:.0f}"
            click.echo(f"{name} | {threads} | {times} | {speedups[-1]:.2f} | {share:.0%} | {memory}")
    if not speedups:
        raise click.UsageError("give at least one model")
    click.echo(f"Geometric mean over ONNX Runtime: {statistics.geometric_mean(speedups):.2f}")


if __name__ == "__main__":
    main()
