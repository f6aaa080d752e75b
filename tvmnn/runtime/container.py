"""The file format of programs and models: a header, a record, and blocks of bytes aligned to cache lines."""

import hashlib
import mmap
import os
import struct
from collections.abc import Sequence
from types import GenericAlias
from typing import BinaryIO, TypeVar

import msgspec

from tvmnn.support.errors import ParseError

MAGIC = b"\x89TVMNN\r\n"
FORMAT_VERSION = 2
ALIGNMENT = 64

Bytes = bytes | bytearray | memoryview
T = TypeVar("T")

_HEADER = struct.Struct("<8sI32s")  # The magic, the format version and the SHA-256 of all that follows.
_LENGTH_SIZE = 8
# mmap avoids copying the constants, but holds a file descriptor, and a process has only about a thousand.
MIN_MMAP_BYTES = 1 << 20
_RESIDENT_BYTES = 16 << 20


def add_header(*chunks: Bytes) -> bytes:
    """Concatenates `chunks` after a header that holds their checksum."""
    return b"".join([_create_header(chunks), *chunks])


def _create_header(chunks: Sequence[Bytes]) -> bytes:
    checksum = hashlib.sha256()
    for chunk in chunks:
        checksum.update(chunk)
    return _HEADER.pack(MAGIC, FORMAT_VERSION, checksum.digest())


def verify_header(content: Bytes, origin: str) -> memoryview:
    content = memoryview(content).toreadonly()
    if len(content) < _HEADER.size or content[: len(MAGIC)] != MAGIC:
        raise ParseError(f"{origin} is {'not a tvmnn program' if len(content) else 'empty'}")
    _, version, checksum = _HEADER.unpack_from(content)
    if not 1 <= version <= FORMAT_VERSION:
        raise ParseError(f"{origin} has format version {version}, and this tvmnn reads {FORMAT_VERSION}: upgrade it")
    if _compute_checksum(content[_HEADER.size :]) != checksum:
        raise ParseError(f"{origin} is corrupt or truncated: its checksum does not match")
    return content[_HEADER.size :]


def _compute_checksum(content: memoryview) -> bytes:
    """Unmaps a large file's pages as it goes, so that only those which a run reads become resident."""
    checksum = hashlib.sha256()
    for start in range(0, len(content), _RESIDENT_BYTES):
        checksum.update(content[start : start + _RESIDENT_BYTES])
        if isinstance(content.obj, mmap.mmap) and len(content) > _RESIDENT_BYTES:
            content.obj.madvise(mmap.MADV_DONTNEED)
    return checksum.digest()


def read_header(file: BinaryIO) -> bytes:
    """The file's first bytes, which include its checksum."""
    return os.pread(file.fileno(), _HEADER.size, 0)


def map_file(file: BinaryIO) -> memoryview:
    """The file's content, read-only. Processes share a large file's memory, so it must not be changed in place."""
    is_large = os.fstat(file.fileno()).st_size >= MIN_MMAP_BYTES
    return memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if is_large else file.read())


def pack_record(record: object) -> bytes:
    return b"".join(list_record_chunks(record, []))


def list_record_chunks(record: object, blocks: Sequence[Sequence[Bytes]]) -> list[Bytes]:
    """The file's content in pieces, so that nothing is copied. Each block is given in pieces too."""
    index = msgspec.msgpack.encode((record, [sum(map(len, block)) for block in blocks]))
    chunks: list[Bytes] = [len(index).to_bytes(_LENGTH_SIZE, "little"), index]
    for block in blocks:
        chunks += [bytes(-(_HEADER.size + sum(map(len, chunks))) % ALIGNMENT), *block]
    return [_create_header(chunks), *chunks]


def unpack_record(content: Bytes, record_type: type[T], origin: str) -> tuple[T, list[memoryview]]:
    """The blocks are views of `content`."""
    payload = verify_header(content, origin)
    end = _LENGTH_SIZE + int.from_bytes(payload[:_LENGTH_SIZE], "little")
    try:
        index_type = GenericAlias(tuple, (record_type, list[int]))
        record, sizes = msgspec.msgpack.decode(payload[_LENGTH_SIZE:end], type=index_type)
    except (ValueError, RecursionError) as error:
        raise ParseError(f"{origin} is corrupt: {error}") from None
    blocks = []
    for size in sizes:
        start = end + -(_HEADER.size + end) % ALIGNMENT
        end = start + size
        blocks.append(payload[start:end])
    return record, blocks
