"""The .tvmnn file: a model's source, so that it can be compiled again, and its programs."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from tvmnn.compiler import cache
from tvmnn.importers.file_access import open_file
from tvmnn.importers.parsed_model import Interface
from tvmnn.models.source import ModelSource
from tvmnn.passes.context import CompileOptions
from tvmnn.runtime import container
from tvmnn.runtime.program import Program
from tvmnn.support.errors import InvalidArgumentError, ParseError
from tvmnn.support.files import translate_write_errors, write_atomically

SUFFIX = ".tvmnn"


class _Header(msgspec.Struct):
    """The source's bytes and then each program's follow as blocks."""

    format: Literal["graph", "tflite", "onnx"]
    interface: Interface
    precision: Literal["float32", "float16"] = "float32"


def check_destination(path: Path) -> Path:
    if path.suffix.lower() != SUFFIX:
        raise InvalidArgumentError(f"a compiled model's name must end in {SUFFIX}, got {path}")
    return path


def write_model_file(path: Path, source: ModelSource, programs: Sequence[Program]) -> None:
    header = {"format": source.format, "interface": source.interface, "precision": source.options.precision}
    # A per-image program replaces the equal one for a batch of 1.
    distinct = {(bool(program.shape_program), source.get_input_shapes(program)): program for program in programs}
    chunks = container.list_record_chunks(header, [[source.read_content()], *map(Program.to_chunks, distinct.values())])
    with translate_write_errors(path):
        write_atomically(check_destination(path), *chunks)


def read_model_file(path: Path) -> tuple[ModelSource, list[Program]]:
    with open_file(path) as file:
        header, blocks = _read_blocks(file, str(path))
    if not blocks:
        raise ParseError(f"{path} is corrupt: it has no model block")
    source = ModelSource(header.format, str(path), lambda: blocks[0], header.interface)
    source.options = CompileOptions(precision=header.precision)
    return source, [Program.from_bytes(block, str(path)) for block in blocks[1:]]


def _read_blocks(file: BinaryIO, origin: str) -> tuple[_Header, list[memoryview]]:
    """Maps a large file's copy in the cache. A mapping of `file` would crash the process if it were overwritten."""
    status = os.fstat(file.fileno())
    if status.st_size < container.MIN_MMAP_BYTES:
        return container.unpack_record(file.read(), _Header, origin)
    key = cache.compute_key(container.read_header(file), status.st_ino, status.st_size, status.st_mtime_ns)
    with contextlib.suppress(ParseError):
        return container.unpack_record(cache.read_entry(key), _Header, origin)
    record = container.unpack_record(content := file.read(), _Header, origin)
    cache.write_entry(key, content)
    with contextlib.suppress(ParseError):
        return container.unpack_record(cache.read_entry(key), _Header, origin)
    return record
