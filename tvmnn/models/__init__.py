"""Models: load, run, compile and save."""

from tvmnn.models.images import read_image
from tvmnn.models.loading import compile_model, load
from tvmnn.models.model import Model

__all__ = ["Model", "compile_model", "load", "read_image"]
