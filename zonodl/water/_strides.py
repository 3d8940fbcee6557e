"""Extended periods in a few long steps, where that moves no pressure by much of the sensors' noise.

The past acts on a reading only through tank levels and link states. A long step with each pattern at its mean
draws the same water as the short steps that it replaces, and EPANET still stops at every control.
"""

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise, repeat

import numpy as np

from .._core.arrays import BoolArray, FloatArray
from ._engine import Engine, Leaks

_STRIDES = (86400, 14400, 7200, 3600, 1800, 900)
_ROUGH = 1e-3  # EPANET's default accuracy, for the steps that only move the tanks
_NEVER = 2**30  # seconds

_Leg = tuple[int, list[float]]  # the time at which it ends, and each pattern's mean over it


class StridingEngine(Engine):
    """A project whose patterns hold one value each, which is set anew for every step."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        call, codes = self.call, self.codes
        self._period = call("gettimeparam", codes.EN_PATTERNSTEP)
        self._offset = call("gettimeparam", codes.EN_PATTERNSTART)
        self._patterns = []
        for index in range(1, call("getcount", codes.EN_PATCOUNT) + 1):
            periods = range(1, call("getpatternlen", index) + 1)
            self._patterns.append(np.array([call("getpatternvalue", index, each) for each in periods] or [1]))
            call("setpattern", index, [1.0], 1)
        for code in (codes.EN_PATTERNSTEP, codes.EN_REPORTSTEP):  # each would cut the steps short
            call("settimeparam", code, _NEVER)
        call("settimeparam", codes.EN_PATTERNSTART, 0)
        self._legs = lru_cache(maxsize=None)(self._divide)

    def run_in_strides(
        self, stride: int, seconds: Sequence[int], leaks: Leaks, demands: FloatArray, heads: FloatArray
    ) -> bool:
        """Like `run`, in steps of at most ``stride`` seconds."""
        self._start(seconds[-1])
        for row, (now, target) in enumerate(pairwise([0, *seconds])):
            self._load(leaks, demands[row])
            for end, means in self._legs(now, target, stride):
                self._set_patterns(means)
                while now < end:
                    if not self._solve(_ROUGH) or not (step := self._advance(end - now)):
                        return False
                    now += step
            period = (target + self._offset) // self._period
            self._set_patterns([float(pattern[period % len(pattern)]) for pattern in self._patterns])
            if not self.solve_again(leaks, demands[row], heads[row]):
                return False
        return True

    def _divide(self, start: int, end: int, stride: int) -> list[_Leg]:
        times = np.r_[start:end:stride, end]
        periods = (times + self._offset) / self._period
        means = np.empty((len(times) - 1, len(self._patterns)))
        for column, pattern in enumerate(self._patterns):
            cycles, rest = np.divmod(periods, len(pattern))
            totals = np.r_[0, pattern.cumsum()]
            integral = cycles * totals[-1] + np.interp(rest, np.arange(len(totals)), totals)
            means[:, column] = np.diff(integral) / np.diff(periods)
        return list(zip(times[1:].tolist(), means.tolist(), strict=True))

    def _set_patterns(self, values: list[float]) -> None:
        places = repeat(self._project), range(1, len(values) + 1), repeat(1)
        deque(map(self._api.EN_setpatternvalue, *places, values), maxlen=0)


def longest_stride(
    source: str,
    seconds: list[int],
    trials: Sequence[tuple[Leaks, float]],
    watched: BoolArray,
    tolerance: float,
) -> int | None:
    """Return the longest step that keeps the watched pressures within ``tolerance`` of the file's own steps.

    Each trial is a leak and a factor on all demands. None means that no step worth taking does so.
    """
    engine = Engine.of(source)
    strides = [
        each for each in _STRIDES if 2 * (len(seconds) + seconds[-1] / each) <= seconds[-1] / engine.step
    ]
    exact, quick = np.zeros((2, len(seconds), engine.n_junctions))

    def agrees(stride: int, leaks: Leaks, demands: FloatArray) -> bool:
        converged = StridingEngine.of(source).run_in_strides(stride, seconds, leaks, demands, quick)
        return converged and np.abs(quick - exact)[:, watched].max() * engine.metres <= tolerance

    for leaks, factor in trials:
        demands = engine.demands(np.full(exact.shape, factor))
        if not strides or not engine.run(seconds, leaks, demands, exact):
            return None
        strides = [stride for stride in strides if agrees(stride, leaks, demands)]
    return max(strides, default=None)
