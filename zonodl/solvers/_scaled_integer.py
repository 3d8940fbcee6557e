"""Mixed-integer solvers in units that suit the problem, through CVXPY's interface for custom solvers.

Their tolerances are absolute: unaided, SCIP picks the wrong room when a plan in metres is millimetres wide.
So the continuous variables are rescaled by the data, and again by the answer if that is too small to trust.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solution import Solution, failure_solution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from cvxpy.reductions.solvers.conic_solvers.scip_conif import SCIP
from cvxpy.reductions.solvers.utilities import stack_vals

from zonodl._core.arrays import FloatArray

from ._cone_program import ConeProgram
from ._integer_backends import BACKENDS, Run
from ._scaled_clarabel import ScaledClarabel
from ._scaling import MILD, Units, largest_by
from ._squares import Squares

_PASSES = 3
_SMALL = 1e-2  # an answer below this share of its unit is solved for again


class _Search:
    """One solve. The units are those of the continuous variables; the integers keep theirs."""

    def __init__(self, data: dict[str, Any], solver: str, options: dict[str, Any]) -> None:
        self.data, self.program, self.solver, self.options = data, ConeProgram(data), solver, options
        self.whole = np.zeros(len(self.program.c), dtype=bool)
        self.whole[data["boolean"] + data["integer"]] = True
        self.guess = data["guess"]
        self.runs: list[Run] = []

    @property
    def seconds(self) -> float:
        return sum(run.seconds for run in self.runs)

    def run(self) -> tuple[str, FloatArray | None]:
        *earlier, last = self._starts()
        for units in earlier:
            with suppress(cp.SolverError):
                return self._refine(units)
        return self._refine(last)

    def _fixed(self, values: FloatArray) -> dict[str, Any]:
        """Return the data of the continuous problem that is left when the integers take these values."""
        program, free, fixed = self.program, ~self.whole, np.where(self.whole, values, 0)
        return {
            "dims": program.dims,
            "A": program.A[:, free],
            "b": program.b - program.A @ fixed,
            "c": (program.c + program.P @ fixed)[free],
            "P": program.P[free][:, free],
        }

    def _starts(self) -> Iterator[Units]:
        """Yield balanced units at the length that the data suggest, and then the given ones if they differ."""
        program, units = self.program, self.program.given_units()
        if not self.whole.all():
            part = ConeProgram(self._fixed(np.zeros(len(self.whole)))).balanced_units()
            units.rows[:], units.columns[~self.whole] = part.rows, part.columns
        # A row names the distance to its wall, and the distance that a step of an integer moves it by.
        sizes, stepping = program.entries * units.columns[program.column], self.whole[program.column]
        slopes = largest_by(program.row[~stepping], sizes[~stepping], len(program.b))
        with np.errstate(divide="ignore", invalid="ignore"):
            lengths = np.r_[np.abs(program.b) / slopes, (sizes / slopes[program.row])[stepping]]
        lengths = lengths[np.isfinite(lengths) & (lengths > 1e-100)]
        length = 1.0
        if lengths.size:
            low, typical = np.quantile(lengths, [0.1, 0.5], method="lower")
            length = typical if typical < 10 * _SMALL else low if low > MILD else 1.0
        units = replace(units, length=float(length))
        yield (units := replace(units, origin=self._origin(units)))
        if units.origin is not None or (np.r_[length, units.rows, units.columns] != 1).any():
            yield program.given_units()

    def _origin(self, units: Units) -> FloatArray | None:
        """Return the relaxation's answer, if fewer walls are remote from there than from zero."""
        big_m = self.program.magnitudes @ self.whole  # which no origin takes away

        def count_remote(slack: FloatArray) -> int:
            return int(((np.abs(slack) - big_m) * units.row_factors > MILD).sum())

        if self.whole.all() or not (remote := count_remote(self.program.b)):
            return None
        relaxed = ScaledClarabel().solve_via_data(self.data, False, False, {})
        origin = np.where(self.whole, 0, relaxed.x)
        is_nearer = (
            "Solved" in relaxed.status and count_remote(self.program.b - self.program.A @ origin) < remote
        )
        return origin if is_nearer else None

    def _refine(self, units: Units) -> tuple[str, FloatArray | None]:
        """Solve, and solve again around the answer while it is small beside the tolerances."""
        program, free = self.program, ~self.whole
        status, x, cost = self._solve(units)
        for _ in range(_PASSES - 1):
            if status != cp.OPTIMAL or x is None:
                break
            size = float(np.abs(x / units.column_factors)[free].max(initial=0))
            value = self._size(x) / cost
            size, value = (each if each > 1e-13 else 1.0 for each in (size, value))  # zero is exact
            if min(size, value) > _SMALL:
                break
            shrinkage = min(1.0, size, value**0.5 if program.P.nnz else value)
            length, cost = units.length * max(shrinkage, 1e-4), cost * min(1.0, max(value, 1e-8))
            units = replace(units, length=length, cost=cost, origin=np.where(free, x, 0))
            self.guess, coarse = x, x
            try:
                status, x, cost = self._solve(units)
            except cp.SolverError:
                status = cp.SOLVER_ERROR
            if status != cp.OPTIMAL:
                return cp.OPTIMAL_INACCURATE, coarse
        return status, x

    def _solve(self, units: Units) -> tuple[str, FloatArray | None, float]:
        """Return the status, the point and the objective's unit."""
        program, m = self.program, len(self.program.b)
        cone, stepping = program.cones[program.row], self.whole[program.column]
        # A row of integers alone keeps its coefficients, unless they are far from one.
        heights = largest_by(cone, program.entries, m)[program.cones]
        heights[(heights == 0) | ((heights >= 1 / MILD) & (heights <= MILD))] = 1
        is_mixed = (np.bincount(cone[~stepping], minlength=m) > 0)[program.cones]
        units = replace(
            units,
            rows=np.where(is_mixed, units.rows, units.length / heights),
            columns=np.where(self.whole, 1 / units.length, units.columns),
        )
        data, restore = program.restated(units, damp=False)
        if not units.cost and data["cost"] > 1:  # a penalty's weight must not shrink the other costs
            gain = min(data["cost"], MILD / max(1.0, np.abs(data["P"].data).max(initial=0)))
            data |= {"c": gain * data["c"], "P": gain * data["P"], "cost": data["cost"] / gain}
        guess = np.where(self.whole, self.guess, np.nan)
        self.runs.append(
            run := BACKENDS[self.solver](self.data | data, deepcopy(self.options), guess, self.seconds)
        )
        if run.x is None:
            return run.status, None, data["cost"]
        found = restore(run.x, np.zeros(m))[0]
        return run.status, self._rounded(found, replace(units, cost=data["cost"])), data["cost"]

    def _rounded(self, found: FloatArray, units: Units) -> FloatArray:
        """Make the integers whole, and solve for the rest again if that breaks a row or if there are cones."""
        program, x = self.program, np.where(self.whole, found.round(), found)
        excess = program.A @ x - program.b
        excess[: program.dims.zero] = np.abs(excess[: program.dims.zero])
        moved, stop = np.abs(program.A @ (x - found)), program.inequalities.stop
        excess[stop:] = moved[stop:]
        # The solver's own tolerance is forgiven, unless a large right-hand side has magnified it.
        is_broken = (np.minimum(excess, np.maximum(moved, excess / 100)) * units.row_factors > 1e-6).any()
        if (is_broken or program.P.nnz or program.dims.soc) and not self.whole.all():
            polished = ScaledClarabel().solve_via_data(self._fixed(x), False, False, {})
            if polished.status == "Solved":
                x[~self.whole] = polished.x
                loss = program.objective(x) - program.objective(found)
                is_broken &= loss > 1e-4 * max(self._size(x), _SMALL * units.cost)
        if is_broken:
            raise cp.SolverError(
                f"{self.solver}'s answer relies on an integer variable that is not quite whole, times a large "
                "coefficient. Use a smaller bound as the big M."
            )
        return x

    def _size(self, x: FloatArray) -> float:
        """Return the size of the objective's terms at a point."""
        return float(np.abs(self.program.c) @ np.abs(x) + x @ (self.program.P @ x))


class ScaledInteger(ConicSolver):
    """HiGHS or SCIP on rescaled data."""

    MIP_CAPABLE = True
    SUPPORTED_CONSTRAINTS = MI_SUPPORTED_CONSTRAINTS = SCIP.SUPPORTED_CONSTRAINTS

    def __init__(self, solver: str) -> None:
        super().__init__()
        self.solver = solver

    def name(self) -> str:
        return f"SCALED_{self.solver}"

    def import_solver(self) -> None:
        """Leave that to the inner solve."""

    def cite(self, data: Any) -> str:
        return ""

    def supports_quad_obj(self) -> bool:
        return True

    def apply(self, problem: Any) -> tuple[dict[str, Any], dict[Any, Any]]:
        data, inverse = ConicSolver.apply(self, problem)
        data["boolean"] = [int(index[0]) for index in problem.x.boolean_idx]
        data["integer"] = [int(index[0]) for index in problem.x.integer_idx]
        data["guess"] = stack_vals(problem.variables, np.nan)
        return data, inverse

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> Solution:
        squares = Squares(data if warm_start else data | {"guess": np.nan})
        levelled, restore = squares.levelled(squares.likely_sizes())
        search = _Search(levelled, self.solver, {"verbose": verbose} | solver_opts)
        status, x = search.run()
        stats = {
            cp.settings.SOLVE_TIME: search.seconds,
            cp.settings.NUM_ITERS: sum(run.iterations for run in search.runs),
            cp.settings.EXTRA_STATS: search.runs[-1].details,
        }
        if x is None:
            return failure_solution(status, stats)
        value, x = search.program.objective(x), restore(x, np.zeros(len(data["b"])))[0]
        return Solution(status, value, {self.VAR_ID: x}, {}, stats)

    def invert(self, solution: Solution, inverse_data: Any) -> Solution:
        if solution.status in cp.settings.SOLUTION_PRESENT:
            solution.opt_val += inverse_data[cp.settings.OFFSET]
            solution.primal_vars = {inverse_data[self.VAR_ID]: solution.primal_vars[self.VAR_ID]}
        return solution
