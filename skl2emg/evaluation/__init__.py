"""The one place that knows about threads, joblib, progress and caching."""

from skl2emg.evaluation._evaluator import Evaluator
from skl2emg.evaluation._threads import single_threaded

__all__ = ["Evaluator", "single_threaded"]
