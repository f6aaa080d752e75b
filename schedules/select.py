"""Selects the schedule for a primitive on a platform."""

import importlib
from typing import Any

from tvmnn.hardware.target import Backend, Platform
from tvmnn.hardware.task_split import TaskSplit
from tvmnn.ir.ops.base import PrimitiveOp
from tvmnn.schedules.base import Schedule, Unscheduled


def select_schedule(op: PrimitiveOp, platform: Platform) -> Schedule[Any, Any]:
    """The first applicable schedule in the platform's `rules.SCHEDULES`."""
    if platform.backend is Backend.CPU_REF:
        return Unscheduled(op, platform.target, 1)
    rules = importlib.import_module(f"tvmnn.schedules.{platform.target_type}.rules")
    candidates = (cls for cls in rules.SCHEDULES.get(type(op), ()) if cls.is_applicable(op, platform.target))
    schedule_type: type[Schedule[Any, Any]] = next(candidates, rules.FALLBACK)
    # A schedule balances its blocks for equal threads, and a big core takes the blocks of several.
    return schedule_type(op, platform.target, TaskSplit.from_target(platform.target, platform.threads).block_count)
