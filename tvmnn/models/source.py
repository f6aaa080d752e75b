"""A model's unparsed content, and the cache lookup from its checksum to a compiled program."""

import functools
import hashlib
import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import msgspec

from tvmnn.compiler import cache, driver, metadata_cache
from tvmnn.hardware.target import Platform
from tvmnn.importers.file_access import open_file
from tvmnn.importers.formats import parse_model
from tvmnn.importers.parsed_model import Interface, ParsedModel, check_signature_key
from tvmnn.ir.graph import Graph
from tvmnn.models.dynamic import compile_dynamic, create_symbolic_shapes
from tvmnn.passes.context import DEFAULT_OPTIONS, CompileOptions
from tvmnn.runtime.container import Bytes
from tvmnn.runtime.program import Program
from tvmnn.support.errors import Error, FileError, ParseError, UnimplementedError, translate_memory_error
from tvmnn.support.serialization import escape_unprintable, translate_read_errors
from tvmnn.tensors import Shape

#: Cached in place of a reason, if the static program for a batch of 1 serves all shapes.
_PER_IMAGE = "per image"


class ModelSource:
    """The content is parsed only on a cache miss. `options` are the defaults for its programs."""

    def __init__(
        self, format: str, origin: str, read_content: Callable[[], Bytes], interface: Interface, checksum: str = ""
    ) -> None:
        self.format, self.origin, self.read_content, self.interface = format, origin, read_content, interface
        self._checksum, self.options = checksum, DEFAULT_OPTIONS
        self._retained_content = list[Bytes]()

    @classmethod
    def from_parsed_model(cls, parsed_model: ParsedModel, origin: str) -> Self:
        content = parsed_model.content
        return cls(parsed_model.format, origin, lambda: content, parsed_model.interface)

    @classmethod
    def from_file(cls, path: Path, format: str, signature_key: str | None = None) -> Self:
        """Keeps a file descriptor instead of the content: it uses no memory, and survives a rename or unlink."""
        with open_file(path) as file:
            checksum, descriptor = hashlib.file_digest(file, "sha256").hexdigest(), os.dup(file.fileno())

        def read_content() -> bytes:
            with translate_read_errors(path):
                content = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
            if hashlib.sha256(content).hexdigest() != checksum:
                raise FileError(f"{path} has changed since it was loaded: load it again")
            return content

        weakref.finalize(read_content, os.close, descriptor)
        if not (interface := metadata_cache.get_metadata(Interface, format, checksum, signature_key)):
            parsed_model = parse_model(format, content := read_content(), str(path), path, signature_key)
            if parsed_model.interface.is_dynamic:
                parsed_model.check_dynamic_support()
            if parsed_model.content is not content:  # The parser embedded external data.
                return cls.from_parsed_model(parsed_model, str(path))
            metadata_cache.put_metadata(interface := parsed_model.interface, format, checksum, signature_key)
        # Until one program serves all shapes, any run may need to parse it, and the file may have changed by then.
        retained: list[Bytes] = [read_content()] if interface.is_dynamic else []
        source = cls(format, str(path), lambda: next(iter(retained), None) or read_content(), interface, checksum)
        source._retained_content = retained
        return source

    def get_input_shapes(self, program: Program) -> tuple[Shape, ...]:
        """Returns the shapes that `program` was compiled for, without those of its state."""
        return tuple(info.shape for info in program.inputs[: len(self.interface.inputs)])

    def build_graph(self, shapes: Sequence[Shape]) -> Graph:
        return self._parse_content(self.interface.signature_key).build_graph(shapes)

    def select_signature(self, signature_key: str | None) -> bool:
        """Returns whether the source had that signature already. None keeps it."""
        if signature_key in (None, self.interface.signature_key):
            return True
        if self.format != "tflite":
            check_signature_key(signature_key, [], self.origin)
        self.interface = self._parse_content(signature_key).interface
        return False

    def _parse_content(self, signature_key: str | None) -> ParsedModel:
        return parse_model(self.format, self.read_content(), self.origin, signature_key=signature_key)

    def get_program(
        self, shapes: Sequence[Shape], platform: Platform, options: CompileOptions | None = None
    ) -> Program:
        options = options or self.options
        request = self._create_request(shapes, platform, options)
        cached_key = metadata_cache.get_metadata(str, *request)
        if program := cached_key and driver.fetch_program(cached_key, self.origin):
            return program
        with translate_memory_error(f"compiling {self.origin}"):
            lowered = driver.lower_graph(self.build_graph(shapes), platform, options)
            program, key = driver.compile_lowered(lowered, platform, options)
        metadata_cache.put_metadata(key, *request)
        return program

    def get_dynamic_program(self, platform: Platform) -> Program | str:
        """Returns the program for all input shapes, or else the reason why each shape needs its own."""
        if platform.target_type != "cpu":
            return f"{platform.backend.value} has no kernels for dynamic axes"
        if unranked := [port.name for port in self.interface.inputs if not port.has_rank]:
            return f"the input {unranked[0]!r} has no declared rank"
        request = self._create_request(None, platform, self.options)
        program, verdict = None, metadata_cache.get_metadata(str, *request)
        if verdict is None:
            build_graph = functools.partial(self.build_graph, create_symbolic_shapes(self.interface))
            arguments = platform, self.options, cache.compute_key(*request), f"{self.origin} for all shapes"
            try:
                program, verdict = compile_dynamic(build_graph, *arguments), _PER_IMAGE
            except Exception as error:  # If the model itself is at fault, compiling it for one shape reports that.
                verdict = escape_unprintable(str(error) if isinstance(error, Error) else repr(error))
                if not isinstance(error, UnimplementedError | ParseError):  # It may not happen again.
                    return verdict
            if not program:
                metadata_cache.put_metadata(verdict, *request)
        if not program and verdict == _PER_IMAGE:
            shapes = [(1, *port.info.shape[1:]) for port in self.interface.inputs]
            program = msgspec.structs.replace(self.get_program(shapes, platform), is_per_image=True)
        if program:
            self._retained_content.clear()
        return program or verdict

    def _create_request(
        self, shapes: Sequence[Shape] | None, platform: Platform, options: CompileOptions
    ) -> tuple[object, ...]:
        self._checksum = self._checksum or hashlib.sha256(self.read_content()).hexdigest()
        model_key = self.format, self._checksum, self.interface.signature_key
        return *model_key, shapes, platform, options, metadata_cache.compute_tuning_digest()
