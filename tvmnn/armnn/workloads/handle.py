"""Tensor handles: the memory that workloads read and write."""

import weakref
from dataclasses import replace
from typing import Protocol

import numpy as np

from tvmnn.ir.shapes import get_dense_strides
from tvmnn.runtime.arrays import as_array, validate_array
from tvmnn.runtime.cpu import HostBuffer
from tvmnn.runtime.device import Buffer, Device
from tvmnn.support.errors import DataTypeError, Error, InvalidArgumentError, MemoryImportError
from tvmnn.tensors import TensorInfo, TensorShape


class _HandleUser(Protocol):
    def invalidate_call(self) -> None: ...


class ITensorHandle:
    """Created by a factory's `create_tensor_handle`, and initialized to zeros."""

    def __init__(self, info: TensorInfo, device: Device) -> None:
        if not isinstance(info, TensorInfo):
            raise DataTypeError(f"a tensor handle needs a TensorInfo, not {type(info).__name__}")
        self._info, self.device = replace(info), device
        self._own = device.allocate(self._info)
        self.buffer: Buffer = self._own
        #: The user's array. If the device cannot share it, workloads copy it in and out as they run.
        self.imported: np.ndarray | None = None
        self.users = weakref.WeakSet[_HandleUser]()
        #: Incremented by each possible write, except through a live view. Workloads increment it if `tracks_writes`.
        self.version, self.tracks_writes = 0, False
        self._view_base: weakref.ref[np.ndarray] | None = None

    @property
    def info(self) -> TensorInfo:
        return replace(self._info)

    @property
    def staged(self) -> np.ndarray | None:
        """The imported array, if it needs copying."""
        return self.imported if self.buffer is self._own else None

    @property
    def host_array(self) -> np.ndarray | None:
        """The memory that holds the tensor in this process, if it has a fixed location."""
        return self._own.array if self.imported is None and isinstance(self._own, HostBuffer) else self.imported

    def get_shape(self) -> TensorShape:
        return self._info.get_shape()

    def get_strides(self) -> TensorShape:
        """In bytes."""
        if self.imported is not None:
            return TensorShape(self.imported.strides)
        return TensorShape(stride * self._info.dtype.itemsize for stride in get_dense_strides(self._info.shape))

    def get_parent(self) -> None:
        """There are no sub-tensors."""

    def manage(self) -> None:
        """Does nothing: a handle owns its memory."""

    def allocate(self) -> None:
        """Does nothing: a handle's memory is allocated at construction."""

    def map(self, blocking: bool = True) -> np.ndarray:
        """A view of the tensor, once pending work is done. It stays coherent with the tensor as long as it exists."""
        if self.imported is not None:
            return self.imported.view()
        if (base := self.get_mapped_bytes()) is None:
            # NumPy follows bases only up to a memoryview, so every derived array keeps `base` alive.
            base = np.frombuffer(self._own.map().reshape(-1).view(np.uint8).data, np.uint8)
            self._view_base = weakref.ref(base)
        self.version += 1
        return base.view(self._info.dtype).reshape(self._info.shape)

    def unmap(self) -> None:
        """While a view exists the buffer stays mapped, because NumPy cannot revoke an array."""
        if self.get_mapped_bytes() is None:
            self._own.unmap()

    def get_mapped_bytes(self) -> np.ndarray | None:
        """The base array of the views from `map`, or None if no view exists."""
        if (reference := self._view_base) is None:
            return None
        if (base := reference()) is None:
            self._view_base = None
            self.version += 1
        return base

    def refresh_views(self) -> None:
        """A device unmaps the buffers of a run, and may write them."""
        if self.get_mapped_bytes() is not None:
            self._own.map()

    def write_own_buffer(self, array: np.ndarray) -> None:
        array = array.astype(self._info.dtype, copy=False)
        if (base := self.get_mapped_bytes()) is None:
            self._own.write(array)
        else:
            np.copyto(base.view(array.dtype).reshape(array.shape), array)
        self.version += 1

    def read_own_buffer(self, destination: np.ndarray) -> None:
        np.copyto(destination, self._own.map(), casting="unsafe")
        self.unmap()

    def track_writes(self) -> None:
        """Makes the workloads that write this tensor update `version`."""
        if not self.tracks_writes:
            self.tracks_writes = True
            self._notify_users()

    def numpy(self) -> np.ndarray:
        """A copy that the caller owns."""
        return self.buffer.read() if self.imported is None else self.imported.copy()

    def copy_in_from(self, source: object) -> None:
        """Ends any import first, so that the imported array is never overwritten."""
        self.write_own_buffer(validate_array(source, self._info))
        self._set_buffer(self._own, None)

    def copy_out_to(self, destination: np.ndarray) -> None:
        if not isinstance(destination, np.ndarray) and not hasattr(destination, "__dlpack__"):
            raise DataTypeError(f"the destination must be an array, not {type(destination).__name__}")
        array = validate_array(destination, self._info)
        if not array.flags.writeable:
            raise InvalidArgumentError(f"the destination array, of shape {array.shape}, is read-only")
        if self.imported is None:
            self.read_own_buffer(array)
        else:
            np.copyto(array, self.imported, casting="unsafe")

    def can_be_imported(self, source: object) -> bool:
        """Whether `import_` would share the array's memory, with no copies."""
        try:
            return self._wrap_array(self._validate_import(source)) is not None
        except Error:
            return False

    def import_(self, source: object) -> bool:
        """Makes a NumPy or DLPack array the tensor's memory, until `unimport`.

        Returns whether kernels use it directly. If they cannot, as with a strided array, the effect is the
        same, but each `execute` copies it.
        """
        array = self._validate_import(source)
        shared = self._wrap_array(array)
        self._set_buffer(shared or self._own, array)
        return shared is not None

    def unimport(self) -> None:
        """Releases the imported array. The tensor keeps a copy of its values."""
        if self.imported is not None:
            self.copy_in_from(self.imported)

    def _validate_import(self, source: object) -> np.ndarray:
        if isinstance(source, list | tuple):
            raise MemoryImportError(f"a {type(source).__name__} has no memory to import: use copy_in_from")
        array = validate_array(as_array(source), self._info).view()
        if array.dtype.newbyteorder("=") != self._info.dtype:
            raise DataTypeError(f"cannot import a {array.dtype} array as {self._info.data_type.name}: use copy_in_from")
        return array

    def _wrap_array(self, array: np.ndarray) -> Buffer | None:
        return self.device.wrap(array) if array.dtype.isnative else None

    def _set_buffer(self, buffer: Buffer, imported: np.ndarray | None) -> None:
        if imported is not None or self.imported is not None:
            self.buffer, self.imported = buffer, imported
            self._notify_users()

    def _notify_users(self) -> None:
        for user in list(self.users):
            user.invalidate_call()
