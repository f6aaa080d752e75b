"""The schedules of each primitive for each target family. Importing this module alone does not load TVM."""

from typing import NamedTuple

#: Increment this when a knob changes its meaning: tuning records of other versions are then ignored.
SCHEDULE_VERSION = 1

Knob = int | str | bool
Knobs = dict[str, Knob]


class InheritedKnobs(dict[str, Knob]):
    """Knobs that were tuned for another shape of a layer. Those that a schedule does not offer cause no warning."""


class Rows(NamedTuple):
    """An output layout whose rows of `width` elements start `stride` elements apart."""

    width: int
    stride: int
