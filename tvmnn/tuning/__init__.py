"""The search for the best knobs."""

from tvmnn.tuning.api import tune
from tvmnn.tuning.report import TuningReport, TuningResult

__all__ = ["TuningReport", "TuningResult", "tune"]
