"""Conversion between records and built-in types, for keys, logs and hand-written files."""

import contextlib
import dataclasses
import hashlib
import tomllib
from collections.abc import Iterator
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from tvmnn.support.errors import FileError, InvalidArgumentError, ParseError, translate_memory_error

T = TypeVar("T")

TEXT_FILE_LIMIT = 16 << 20


class NamedEnum(Enum):
    """An enumeration that is stored by name, and read in any letter case."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[Any]) -> str:
        return name

    @classmethod
    def _missing_(cls, value: object) -> "NamedEnum | None":
        names = {member.value.upper(): member for member in cls}
        return names.get(value.strip().upper()) if isinstance(value, str) else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


def to_builtins(record: object) -> Any:
    try:
        return msgspec.to_builtins(record, enc_hook=_encode_custom_type)
    except TypeError as error:
        raise InvalidArgumentError(f"{type(record).__name__}: {error}") from None


def from_builtins(data: object, record_type: type[T]) -> T:
    """Builds a `record_type` from built-in types, validating every field's name and type."""
    if dataclasses.is_dataclass(record_type) and isinstance(data, dict):
        names = [field.name for field in dataclasses.fields(record_type)]
        if unknown := [name for name in data if name not in names]:
            raise InvalidArgumentError(f"{record_type.__name__} has no field {unknown[0]!r}, only {', '.join(names)}")
    try:
        return msgspec.convert(data, record_type)
    except msgspec.ValidationError as error:
        prefix = f"{record_type.__name__}: " if isinstance(record_type, type) else ""
        raise InvalidArgumentError(prefix + str(error).replace("`$.", "`")) from None


def copy_and_validate(record: T) -> T:
    return from_builtins(to_builtins(record), type(record))


def encode_records(*records: object) -> bytes:
    """Encodes as MessagePack. Equal records produce equal bytes."""
    try:
        return msgspec.msgpack.encode(records, enc_hook=_encode_custom_type, order="sorted")
    except OverflowError:
        integers = (x for _, x in iterate_leaves(to_builtins(records)) if isinstance(x, int))
        value = next(Decimal(x) for x in integers if not -(2**63) <= x < 2**64)  # `str` limits an int's digits.
        raise InvalidArgumentError(f"the integer {value:.30g} is outside the 64-bit range") from None


def iterate_leaves(data: object, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], object]]:
    """Yields each scalar in nested dicts, lists and tuples, with the keys and indices that lead to it."""
    if isinstance(data, dict | list | tuple):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            yield from iterate_leaves(item, (*path, key))
    else:
        yield path, data


def compute_digest(*records: object) -> str:
    return hashlib.sha256(encode_records(*records)).hexdigest()


def escape_unprintable(text: str) -> str:
    """Escapes line breaks and control characters, so that a name from a file cannot inject terminal commands."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise FileError(f"cannot read {str(path)!r}: a file name cannot contain a null character")
    try:
        with translate_memory_error(f"reading {path}"):
            yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    try:
        with translate_read_errors(path), path.open(encoding="utf-8-sig") as file:
            text = file.read(TEXT_FILE_LIMIT + 1)
    except UnicodeDecodeError:
        raise ParseError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > TEXT_FILE_LIMIT:
        raise ParseError(f"{path} is larger than the limit of {TEXT_FILE_LIMIT >> 20} MiB")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file. Its keys come back in lower case."""
    text = read_text(path)
    try:
        return _lower_keys(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise ParseError(f"{path} is not valid TOML: {error}") from None


def _lower_keys(value: Any) -> Any:
    if isinstance(value, list):
        return [_lower_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    lowered = {key.lower(): _lower_keys(item) for key, item in value.items()}
    if len(lowered) < len(value):
        raise ValueError(f"a key appears twice, in different letter case, among {', '.join(value)}")
    return lowered


def _encode_custom_type(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if hasattr(value, "to_builtins"):  # A subgraph.
        return value.to_builtins()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"a {type(value).__name__} is not a valid value")
