"""Remembers which input shapes of a dynamic model have been tuned, so that runs with them use the static kernels."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from tvmnn.importers.parsed_model import Interface
from tvmnn.support import settings
from tvmnn.support.serialization import compute_digest
from tvmnn.tensors import Shape


def mark_as_tuned(interface: Interface, shapes: Sequence[Shape]) -> None:
    if interface.is_dynamic:
        with contextlib.suppress(OSError):  # The records themselves may be in a log elsewhere.
            (path := _get_marker_path(interface, shapes)).parent.mkdir(parents=True, exist_ok=True)
            path.touch()


def is_tuned(interface: Interface, shapes: Sequence[Shape]) -> bool:
    return settings.is_tuning_enabled() and os.path.exists(_get_marker_path(interface, shapes))


def _get_marker_path(interface: Interface, shapes: Sequence[Shape]) -> Path:
    """Like a tuning record, it does not depend on the weights."""
    names = [port.name for port in (*interface.inputs, *interface.outputs)]
    return settings.get_data_directory() / "tuned_shapes" / compute_digest(names, shapes)
