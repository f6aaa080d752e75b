"""Arm NN's error types. Each also derives from the built-in exception that Python code would catch."""

import contextlib
from collections.abc import Iterator
from typing import Self

__all__ = [
    "BackendUnavailableError",
    "ClRuntimeUnavailableError",
    "CompileError",
    "DataTypeError",
    "DeviceError",
    "Error",
    "FileError",
    "Float16OverflowError",
    "GraphValidationError",
    "IndexOutOfRangeError",
    "InvalidArgumentError",
    "LayerValidationError",
    "MemoryImportError",
    "OutOfMemoryError",
    "ParseError",
    "SlotError",
    "TimedOutError",
    "UnimplementedError",
]


class Error(Exception):
    """The base of every error that tvmnn raises."""

    #: What the user can do about it. It follows the reason in the message.
    advice = ""

    @property
    def reason(self) -> str:
        """The message without the advice."""
        return super().__str__()

    def with_advice(self, advice: str) -> Self:
        self.advice = advice
        return self

    def __str__(self) -> str:
        return f"{self.reason}. {self.advice}" if self.advice else self.reason


class InvalidArgumentError(Error, ValueError):
    """An argument is wrong, on any back end."""


class DataTypeError(InvalidArgumentError, TypeError):
    """An argument or an array has the wrong type."""


class SlotError(InvalidArgumentError, IndexError):
    """There is no input or output with that index."""


class IndexOutOfRangeError(InvalidArgumentError, IndexError):
    """An index in a tensor is outside the axis that it addresses."""


class Float16OverflowError(Error, OverflowError):
    """With precision="float16", a value exceeded float16's range."""


class LayerValidationError(InvalidArgumentError):
    """A layer's descriptor and tensors are inconsistent."""


class GraphValidationError(Error, ValueError):
    """A network's connections are invalid."""


class ParseError(Error, ValueError):
    """A file is corrupt, or is not in the expected format."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class UnimplementedError(Error, NotImplementedError):
    """The request is valid, but tvmnn or this back end cannot do it."""


class BackendUnavailableError(Error, RuntimeError):
    """The back end or device cannot be used."""


class ClRuntimeUnavailableError(BackendUnavailableError):
    """There is no OpenCL driver or device."""


class MemoryImportError(Error, ValueError):
    """Imported memory cannot be used in the way that was asked."""


class OutOfMemoryError(Error, MemoryError):
    """A tensor does not fit in the device's memory."""


class CompileError(Error, RuntimeError):
    """A kernel could not be built."""


class DeviceError(Error, RuntimeError):
    """A device failed while it was in use."""


class TimedOutError(Error, TimeoutError):
    """Work did not finish within its time limit."""


class IgnoredKnobWarning(UserWarning):
    """A schedule has no such knob or value, as when a tuning record is stale. The test suite makes this an error."""


@contextlib.contextmanager
def translate_memory_error(activity: str) -> Iterator[None]:
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{activity} needs more memory than is available. {error}".rstrip(". ")) from None
