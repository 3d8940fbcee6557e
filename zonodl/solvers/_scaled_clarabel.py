"""Clarabel in units that suit the problem, through CVXPY's interface for custom solvers.

Its tolerances are absolute for small data and relative to the origin for distant data, and it
equilibrates by at most 1e4. Unaided, it calls a wrong answer optimal on a badly scaled problem.
So each answer is measured on the given data, and improved in other units until it holds.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL

from zonodl._core.arrays import FloatArray

from ._cone_program import NO_BOUND, ConeProgram, Verdict, has_tiny_data
from ._scaling import MILD, Units
from ._squares import Squares, are_alike

_PASSES = 4
_ACCURACY = 1e-8  # Clarabel's own default, accepted where two more digits are out of reach
_REMEDIES: tuple[dict[str, Any], ...] = (  # tried in turn while Clarabel is undecided
    {},
    {"max_step_fraction": 0.9, "equilibrate_enable": False},
    {"max_step_fraction": 0.7},
)
_SERIAL_WORK = 2e6  # below this many entries, threads slow the factorisation down
_UNDECIDED = ("InsufficientProgress", "NumericalError", "AlmostPrimalInfeasible", "AlmostDualInfeasible")
_TOLERANCES = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
_LIMITS = {"MaxTime": "time_limit", "MaxIterations": "max_iter"}


@dataclass(frozen=True)
class _Answer:
    """The fields that CVXPY reads from Clarabel's solution, and the error that was measured."""

    status: str
    x: FloatArray
    z: FloatArray
    obj_val: float
    solve_time: float = 0.0
    iterations: int = 0
    error: float = np.inf
    stalled: bool = False  # short of the tolerances, so another pass is unlikely to gain digits
    ray: Any = None  # along which the objective is claimed to fall for ever


class _Search:
    """One solve: a few choices of units to start from, each refined around its own answer."""

    def __init__(self, data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> None:
        self.program, self.verbose, self.options = ConeProgram(data), verbose, options
        self.goal = max(_ACCURACY, *(100 * options.get(name, 0) for name in _TOLERANCES))
        self.seconds, self.iterations = 0.0, 0
        if self.program.A.nnz + sum(order**4 / 8 for order in self.program.dims.psd) < _SERIAL_WORK:
            self.options = {"max_threads": 1} | options

    def run(self) -> _Answer:
        answers: list[_Answer] = []
        for units, damp in self._starts():
            answer = self._refine(units, damp)
            if self._hit_limit(answer):
                return answer
            if answer.status == "Solved" and self._refutes(answer, answers):
                return answer
            answers.append(answer)
        # A rough point outranks a claim that there is none, if it meets the constraints in that claim.
        if points := [each for each in answers if each.error < 1e-3 and self._refutes(each, answers)]:
            return min(points, key=lambda each: each.error)
        answers = [
            replace(each, status="NumericalError") if self._has_run_off(each, answers) else each
            for each in answers
        ]
        order = ("PrimalInfeasible", "DualInfeasible", "AlmostSolved")
        return min(
            answers, key=lambda each: (order.index(each.status) if each.status in order else 3, each.error)
        )

    def _refutes(self, point: _Answer, others: list[_Answer]) -> bool:
        """Say whether a point disproves every claim of infeasibility or unboundedness among the others."""
        claims = (each.z for each in others if each.status == "PrimalInfeasible")
        return all(self.program.refutes(point.x, claim) for claim in claims) and self._blocks(point, others)

    def _blocks(self, point: _Answer, others: list[_Answer]) -> bool:
        return all(self.program.blocks(point.x, point.z, each.ray) for each in others if each.ray is not None)

    def _has_run_off(self, point: _Answer, others: list[_Answer]) -> bool:
        """Say whether a rough point lies along a ray, or far beyond every length that the data name."""
        if "Solved" not in point.status:
            return False
        units = self.program.balanced_units()
        reach = self.program.lengths(units).max(initial=0) or np.inf
        return not self._blocks(point, others) or np.abs(point.x / units.columns).max() > 1e8 * reach

    def _starts(self) -> Iterator[tuple[Units, bool]]:
        """Yield balanced units at the likely lengths, and last the data as given, if that is different."""
        units = self.program.balanced_units()
        lengths = self.program.lengths(units)
        if lengths.size == 0:
            lengths = np.ones(1)
        nearest = float(np.clip(1, lengths.min(), lengths.max()))
        first = 1.0 if 1 / 30 < nearest < MILD else nearest
        yield replace(units, length=first), True
        if not 1 / MILD < (typical := float(np.median(lengths))) / first < MILD:
            yield replace(units, length=typical), True
        if (
            first != 1
            or self.program.b.max(initial=0) > MILD
            or (np.r_[units.rows, units.columns] != 1).any()
        ):
            yield self.program.given_units(), False

    def _refine(self, units: Units, damp: bool) -> _Answer:
        """Solve, and solve again around the answer while its error is too large."""
        least_length = self.program.lengths(units).min(initial=1) / 10
        best: _Answer | None = None
        last: tuple[_Answer, Verdict] | None = None
        for _ in range(_PASSES):
            is_good_enough = best is not None and best.error <= 10 * self.goal
            answer = self._solve(units, damp, persist=not is_good_enough)
            if self._hit_limit(answer):
                return answer
            if "Infeasible" in answer.status or not np.isfinite(np.r_[answer.x, answer.z].sum()):
                if best is None or not self._refutes(best, [answer]):
                    return answer
                break
            verdict = self.program.judge(answer.x, answer.z, units, least_length)
            error = verdict.error if "Solved" in answer.status else np.inf
            # An answer far from the origin gains digits in a pass that is centred on it.
            is_far = last is None and np.abs(answer.x / verdict.units.column_factors).max() > MILD
            if error <= self.goal * (0.01 if is_far else 10 if answer.stalled and units.is_mild else 1):
                return replace(answer, status="Solved", error=error)
            if last is not None and error < np.inf:
                error = _second_opinion(*last, answer, verdict)
            discredits_best = verdict.error < error < np.inf
            if best is None or error <= best.error or discredits_best:
                best = replace(answer, error=error)
            if last is not None and error < np.inf and verdict.gap > last[1].gap / 3:
                break  # these units gain nothing more
            units, damp, last = verdict.units, True, (answer, verdict)
        assert best is not None
        if "Solved" in best.status:
            return replace(best, status="Solved" if best.error <= 10 * self.goal else "AlmostSolved")
        return best

    def _solve(self, units: Units, damp: bool, *, persist: bool) -> _Answer:
        """Run Clarabel, aiming two digits beyond the goal. With ``persist``, try the remedies if it fails."""
        program = self.program
        data, restore = program.restated(units, damp=damp)
        tight = dict.fromkeys(_TOLERANCES, _ACCURACY / 100)
        tight |= {f"reduced_{name}": self.goal for name in _TOLERANCES}
        loose = {name: value for name, value in self.options.items() if name not in _TOLERANCES}
        for settings in (*(tight | remedy | self.options for remedy in _REMEDIES), loose):
            result = CLARABEL().solve_via_data(data, False, self.verbose, settings)
            self.seconds += result.solve_time
            self.iterations += result.iterations
            status = str(result.status)
            if status not in _UNDECIDED or not persist:
                break
        stalled = status == "AlmostSolved" and settings is not loose
        x, z = restore(np.array(result.x), np.array(result.z))
        ray = x - restore(np.zeros(len(x)), z)[0] if "DualInfeasible" in status else None
        return _Answer("Solved" if stalled else status, x, z, program.objective(x), stalled=stalled, ray=ray)

    def _hit_limit(self, answer: _Answer) -> bool:
        return _LIMITS.get(answer.status) in self.options


def _second_opinion(old: _Answer, before: Verdict, new: _Answer, after: Verdict) -> float:
    """Revise the error of an answer that missed the goal, by how it compares with the pass before."""
    if not before.units.cost or not after.units.cost:
        return after.error
    change = abs(new.obj_val - old.obj_val)
    if change > 10 * (before.gap + after.gap):  # the measured gaps are too hopeful
        return max(after.error, change / after.units.cost)
    if (
        old.status == new.status == "Solved"
        and after.error < 1e-4
        and change < _ACCURACY * 10 * after.units.cost
    ):
        return max(change / after.units.cost, after.violation)  # they are too gloomy
    # An optimum of zero shrinks with every pass, so it is measured against the pass before.
    shrinkage = max(after.units.cost / before.units.cost, after.units.length / before.units.length)
    return after.error * min(1.0, MILD * shrinkage)


def _solve(data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> _Answer:
    """Search, and again while the squares in the constraints turn out to have other sizes than was thought."""
    squares, answers = Squares(data), []
    sizes = squares.likely_sizes()
    for _ in range(_PASSES):
        levelled, restore = squares.levelled(sizes)
        with np.errstate(over="ignore", invalid="ignore"):  # a failed pass may hold any numbers
            search = _Search(levelled, verbose, options)
            answer = search.run()
            x, z = restore(answer.x, answer.z)
            found, violation = squares.measure(x) if "Solved" in answer.status else (1.0, 0.0)
        is_level = are_alike(found, sizes)
        if violation > 100 * search.goal and not is_level:
            answer = replace(answer, status="AlmostSolved", error=violation)
        answers.append(replace(answer, x=x, z=z, solve_time=search.seconds, iterations=search.iterations))
        if is_level or answer.status in ("Solved", "PrimalInfeasible", *_LIMITS):
            break
        sizes = found * np.ones(len(sizes))
    return replace(
        min(answers, key=lambda each: each.error),
        solve_time=sum(each.solve_time for each in answers),
        iterations=sum(each.iterations for each in answers),
    )


def _solve_literally(data: dict[str, Any], verbose: bool, options: dict[str, Any]) -> _Answer:
    """Solve without taking tiny coefficients for rounding error, or huge bounds for none."""
    squares = Squares(data)
    levelled, unlevel = squares.levelled(squares.likely_sizes(np.inf))
    program = ConeProgram(levelled, no_bound=np.inf)
    scaled, restore = program.restated(program.fitted_units(), damp=False)
    answer = _solve(scaled, verbose, options)
    x, z = unlevel(*restore(answer.x, answer.z))
    return replace(answer, x=x, z=z, obj_val=answer.obj_val * scaled["cost"])


class ScaledClarabel(CLARABEL):
    """Clarabel, with its answer measured on the given data and improved where it falls short.

    It is zonodl's default for continuous problems, and any CVXPY problem takes it.

    Examples
    --------
    >>> import cvxpy as cp
    >>> x = cp.Variable()
    >>> round(float(cp.Problem(cp.Minimize(x), [x >= 3e-9]).solve(solver=ScaledClarabel())) * 1e9, 6)
    3.0
    """

    def name(self) -> str:
        return "SCALED_CLARABEL"

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> _Answer:
        answer, b = _solve(data, verbose, solver_opts), data["b"]
        is_far, dims = b >= NO_BOUND, data["dims"]
        is_far[: dims.zero] = is_far[dims.zero + dims.nonneg :] = False
        is_solved = "Solved" in answer.status
        overruns = is_solved and is_far.any() and (data["A"] @ answer.x > b)[is_far].any()
        if overruns or has_tiny_data(data):
            other = _solve_literally(data, verbose, solver_opts)
            gain = answer.obj_val - other.obj_val if is_solved else np.inf
            if overruns or (other.status == "Solved" and gain > 1e-6 * abs(other.obj_val)):
                return other
        return answer
