"""Which solver runs a problem, and how accurately. CVXPY's defaults are too loose for set guarantees."""

from typing import Any

import cvxpy as cp

from zonodl._core.extras import require

from ._scaled_clarabel import ScaledClarabel
from ._scaled_integer import ScaledInteger

# One instance of each, because CVXPY keys its compilation cache on it.
_DEFAULTS = {"CLARABEL": ScaledClarabel(), "HIGHS": ScaledInteger("HIGHS"), "SCIP": ScaledInteger("SCIP")}
_ASSUMED_ACCURACY = 1e-6  # of a solver that is not listed below
_TOLERANCES: dict[str, dict[str, float]] = {
    "SCALED_CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10},
    "CLARABEL": {"tol_gap_abs": 1e-8, "tol_gap_rel": 1e-8, "tol_feas": 1e-8},
    "ECOS": {"abstol": 1e-8, "reltol": 1e-8, "feastol": 1e-8},
    "HIGHS": {
        "mip_rel_gap": 1e-8,
        "mip_abs_gap": 1e-9,
        "small_matrix_value": 1e-12,
        "mip_feasibility_tolerance": 1e-8,
        "primal_feasibility_tolerance": 1e-9,
        "dual_feasibility_tolerance": 1e-9,
    },
    "OSQP": {"eps_abs": 1e-8, "eps_rel": 1e-8},
    "PIQP": {"eps_abs": 1e-8, "eps_rel": 1e-9},
    "SCS": {"eps_abs": 1e-8, "eps_rel": 1e-8},
}


def has_integers(problem: cp.Problem) -> bool:
    """Say whether a problem needs a mixed-integer solver. CVXPY's own test overlooks ``FiniteSet``."""
    return problem.is_mixed_integer() or any(isinstance(each, cp.FiniteSet) for each in problem.constraints)


def choose_solver(problem: cp.Problem) -> str:
    """Name the solver that zonodl uses, on rescaled data, for a problem.

    Clarabel takes every continuous problem, HiGHS the mixed-integer linear ones, and SCIP
    (the ``mip`` extra) the other mixed-integer ones.
    """
    if not has_integers(problem):
        return "CLARABEL"
    rest = [each for each in problem.constraints if not isinstance(each, cp.FiniteSet)]
    if cp.Problem(problem.objective, rest).is_lp():
        return "HIGHS"
    require("pyscipopt", "mip")
    return "SCIP"


def solver_arguments(problem: cp.Problem, solver: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords for ``problem.solve``: a solver and tight tolerances, under the caller's options."""
    if solver is None:
        solver = _DEFAULTS[choose_solver(problem)]
    tolerances = _TOLERANCES.get(_name(solver), {})
    if _name(solver) == "SCS" and "eps" in options:  # which stands for both of its tolerances
        tolerances = {}
    patience = {"max_iter": 200_000} if _name(solver) == "OSQP" else {}
    return {"solver": solver, **tolerances, **patience, **options}


def solver_accuracy(arguments: dict[str, Any], size: float = 1.0) -> float:
    """Return the relative accuracy that a solve with these ``solver_arguments`` promises for an answer of this size.

    Below size one the tolerances are absolute, except on rescaled data.
    """
    names = _TOLERANCES.get(_name(arguments["solver"]))
    if names is None:
        accuracy = max(_ASSUMED_ACCURACY, float(arguments.get("scip_params", {}).get("limits/gap", 0)))
    else:
        accuracy = max(1e-8, *(float(arguments.get(name, 0)) for name in (*names, "eps")))
    is_rescaled = isinstance(arguments["solver"], ScaledClarabel | ScaledInteger)
    return accuracy if is_rescaled else accuracy / min(1.0, max(size, accuracy))


def _name(solver: Any) -> str:
    """Return the name under which a solver's options are listed."""
    if isinstance(solver, ScaledInteger):
        return solver.solver
    return solver.upper() if isinstance(solver, str) else str(solver.name())
