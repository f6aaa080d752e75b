"""Settings from environment variables. Each is read on use."""

import importlib.util
import os
import re
from collections.abc import Callable
from enum import IntEnum
from pathlib import Path

import platformdirs

from tvmnn.support.errors import BackendUnavailableError, InvalidArgumentError

VERSION = "0.1.0"
PACKAGE_DIR = Path(__file__).parent.parent


class Debug(IntEnum):
    """The levels of TVMNN_DEBUG. Each includes the lower ones."""

    OFF = 0
    PROGRAMS = 1
    SCHEDULE = 2
    SOURCE = 3
    ASSEMBLY = 4


def get_cache_directory() -> Path:
    """Holds compiled programs, and may be deleted at any time."""
    return _read_directory_setting("TVMNN_CACHE_DIR", lambda: platformdirs.user_cache_path("tvmnn"))


def get_cache_limit() -> int:
    """In bytes. TVMNN_CACHE_LIMIT may have the suffix K, M or G, for a power of 1,024."""
    value = os.environ.get("TVMNN_CACHE_LIMIT", "").strip() or "2G"
    if not (match := re.fullmatch(r"([0-9]{1,18})([KMG]?)", value.upper())):
        raise InvalidArgumentError(f"TVMNN_CACHE_LIMIT must be a size such as 500M or 8G, not {value!r}")
    return int(match[1]) * 1024 ** ["", "K", "M", "G"].index(match[2])


def get_data_directory() -> Path:
    """Holds data that is expensive to regenerate, such as the user's tuning records."""
    return _read_directory_setting("TVMNN_DATA_DIR", lambda: platformdirs.user_data_path("tvmnn"))


def get_board_directory() -> Path:
    """Holds the emulated board's software, which is downloaded again if it is deleted."""
    return _read_directory_setting("TVMNN_BOARD_DIR", lambda: get_cache_directory() / "board").absolute()


def get_tvm_directory() -> Path:
    """TVM's package, which is not imported, as that would load its compiler."""
    spec = importlib.util.find_spec("tvm")
    if spec is None or spec.origin is None:
        raise BackendUnavailableError("the package apache-tvm is not installed")
    return Path(spec.origin).parent


def is_tuning_enabled() -> bool:
    return _read_choice_setting("TVMNN_TUNING", ["on", "off"]) == "on"


def is_compiling_enabled() -> bool:
    """TVMNN_COMPILE=off makes every compilation an error, to prove that a cache is warm."""
    return _read_choice_setting("TVMNN_COMPILE", ["on", "off"]) == "on"


def get_debug_level() -> Debug:
    return Debug(int(_read_choice_setting("TVMNN_DEBUG", [str(level.value) for level in Debug])))


def _read_directory_setting(variable: str, get_default: Callable[[], Path]) -> Path:
    try:
        return Path(os.environ.get(variable) or get_default()).expanduser()
    except RuntimeError:
        raise InvalidArgumentError(f"this account has no home directory: set HOME, or {variable}") from None


def _read_choice_setting(variable: str, choices: list[str]) -> str:
    value = os.environ.get(variable, "").strip().lower() or choices[0]
    if value not in choices:
        raise InvalidArgumentError(f"{variable} must be one of {', '.join(choices)}, not {value!r}")
    return value
