"""One run of HiGHS or of SCIP on cone data with integer variables.

Each takes the caller's options, a guess that is NaN where unknown, and the seconds already spent of a time limit.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.highs_conif import HIGHS
from cvxpy.reductions.solvers.conic_solvers.scip_conif import SCIP, ConstraintTypes

from zonodl._core.arrays import FloatArray

from ._highs import load_into_highs

_BIG = 1e4  # a binary variable with this many times the weight of a row's continuous ones is a switch
_HUGE = 1e6  # beyond this weight the row itself misleads SCIP, and only its two extremes are given


class Run(NamedTuple):
    status: str
    x: FloatArray | None
    seconds: float
    iterations: int
    details: Any


def _run_highs(data: dict[str, Any], options: dict[str, Any], guess: FloatArray, spent: float) -> Run:
    """Call HiGHS directly, since CVXPY's call cannot be interrupted."""
    import highspy

    highs, known = highspy.Highs(), ~np.isnan(guess)
    options = {"log_to_console": options.pop("verbose")} | options.pop("highs_options", {}) | options
    options["time_limit"] = max(float(options.get("time_limit", np.inf)) - spent, 0.0)
    for name, value in options.items():
        if highs.setOptionValue(name, value) == highspy.HighsStatus.kError:
            raise ValueError(f"HiGHS does not take the option {name}={value!r}.")
    boolean, integer = (np.isin(np.arange(len(guess)), data[kind]) for kind in ("boolean", "integer"))
    if not load_into_highs(highs, data["c"], data["A"], data["b"], data["dims"].zero, boolean, integer):
        raise cp.SolverError("HiGHS refuses the data, as it does a coefficient or big M beyond 1e15.")
    if known.any():
        highs.setSolution(int(known.sum()), np.flatnonzero(known).astype(np.int32), guess[known])

    def run() -> None:
        highs.run()
        highs.resetThreadScheduler(False)  # Windows hangs if that is left to the thread's end

    highs.HandleUserInterrupt = True
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(run).result()
        finally:
            highs.cancelSolve()
    info, ending = highs.getInfo(), highs.getModelStatus()
    status, x = HIGHS.STATUS_MAP.get(ending.name, cp.SOLVER_ERROR), None
    if status not in cp.settings.INF_OR_UNB:
        if status == cp.SOLVER_ERROR or (status != cp.OPTIMAL and info.objective_function_value == np.inf):
            raise cp.SolverError(f"HiGHS ended without a solution: {highs.modelStatusToString(ending)}.")
        x = np.array(highs.getSolution().col_value)
    return Run(status, x, highs.getRunTime(), info.simplex_iteration_count, info)


class _SwitchedScip(SCIP):
    """SCIP's tolerance of 1e-6 times a big M frees a row that is switched on, so it gets an indicator as well."""

    def __init__(self, spent: float) -> None:
        super().__init__()
        self.spent = spent

    def name(self) -> str:
        return "SCALED_SCIP"

    def add_model_lin_constr(
        self, model: Any, variables: list[Any], rows: Any, ctype: str, A: Any, b: FloatArray
    ) -> list[Any]:
        from pyscipopt import quicksum

        by_row, is_binary = A.tocsr(), np.array([each.vtype() == "BINARY" for each in variables])
        replaced = set()
        for i in rows if ctype != ConstraintTypes.EQUAL else ():
            span = slice(*by_row.indptr[i : i + 2])
            columns, entries = by_row.indices[span], by_row.data[span]
            weights = np.abs(entries) / (np.abs(entries[~is_binary[columns]]).max(initial=0) or np.inf)
            if (big := weights > _BIG).any():
                terms = [(variables[j], entry) for j, entry in zip(columns, entries, strict=True)]
                off = quicksum(1 - z if entry > 0 else z for z, entry in compress(terms, big))
                rest = quicksum(entry * x for x, entry in compress(terms, ~big))
                is_on, tight = model.addVar(vtype="B"), b[i] - entries[big].clip(0).sum()
                model.addCons(is_on + off >= 1)
                model.addConsIndicator(rest <= tight, is_on)
                if weights.max() > _HUGE:
                    model.addCons(rest <= tight + np.abs(entries[big]).sum())
                    replaced.add(i)
        kept: Any = [i for i in rows if i not in replaced]
        return super().add_model_lin_constr(model, variables, kept, ctype, A, b)

    def _set_params(self, model: Any, *arguments: Any) -> None:
        # Its nonlinear heuristics are slow and bend bounds, and Clarabel refines anyway.
        model.setParam("nlp/disable", True)
        super()._set_params(model, *arguments)
        model.setParam("limits/time", max(model.getParam("limits/time") - self.spent, 0))


def _run_scip(data: dict[str, Any], options: dict[str, Any], guess: FloatArray, spent: float) -> Run:
    b, k = data["b"], data["dims"].zero
    is_empty = abs(data["A"]).sum(axis=1) == 0  # CVXPY does not pass such rows on
    if (is_empty * np.r_[np.abs(b[:k]), -b[k:]] > 1e-9)[: k + data["dims"].nonneg].any():
        return Run(cp.INFEASIBLE, None, 0.0, 0, None)
    problem, x = _as_problem(data)
    x.save_value(guess)
    problem.solve(solver=_SwitchedScip(spent), **options)
    stats: Any = problem.solver_stats
    found = None if x.value is None else np.asarray(x.value)
    return Run(problem.status, found, stats.solve_time, stats.num_iters, stats.extra_stats)


def _as_problem(data: dict[str, Any]) -> tuple[cp.Problem, cp.Variable]:
    """Pose cone data as a CVXPY problem again, which lets CVXPY put the quadratic term in a cone."""
    attributes: dict[str, Any] = {kind: (data[kind],) for kind in ("boolean", "integer") if data[kind]}
    x, dims = cp.Variable(len(data["c"]), **attributes), data["dims"]
    A, b, P = data["A"].tocsr(), data["b"], data["P"]
    rows, starts = np.arange(len(b)), dims.zero + dims.nonneg + np.cumsum([0, *dims.soc])

    def slack(chosen: Any) -> Any:
        return b[chosen] - A[chosen] @ x

    constraints = [slack(rows[: dims.zero]) == 0] if dims.zero else []
    constraints += [slack(rows[dims.zero : starts[0]]) >= 0] if dims.nonneg else []
    for size in set(dims.soc):
        heads = starts[:-1][np.diff(starts) == size]
        tails = slack((heads[:, None] + np.arange(1, size)).ravel())
        constraints.append(cp.SOC(slack(heads), tails.reshape((size - 1, len(heads)), order="F")))
    cost = data["c"] @ x
    if (curved := np.flatnonzero(P.diagonal())).size:
        if P.count_nonzero() == curved.size:
            cost += cp.sum_squares(cp.multiply(np.sqrt(P.diagonal()[curved] / 2), x[curved]))
        else:
            cost += cp.quad_form(x[curved], P[curved][:, curved].toarray() / 2, assume_PSD=True)
    return cp.Problem(cp.Minimize(cost), constraints), x


BACKENDS: dict[str, Callable[..., Run]] = {"HIGHS": _run_highs, "SCIP": _run_scip}
