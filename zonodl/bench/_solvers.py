"""The solvers that can be benchmarked, and how each is asked for a tolerance."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solvers.solver import Solver

from zonodl.solvers import ScaledClarabel

DEFAULT_SOLVER = "SCALED_CLARABEL"
_MARGIN = 100  # solvers measure errors in their own norms, so they are asked for more than is checked

_LP_TOLERANCES = ("primal_feasibility_tolerance", "dual_feasibility_tolerance", "mip_rel_gap")
_TOLERANCES = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "CVXOPT": ("abstol", "reltol", "feastol"),
    "DAQP": ("primal_tol",),
    "ECOS": ("abstol", "reltol", "feastol"),
    "ECOS_BB": ("abstol", "reltol", "feastol", "mi_abs_eps", "mi_rel_eps", "mi_int_tol"),
    "HIGHS": (*_LP_TOLERANCES, "mip_abs_gap", "mip_feasibility_tolerance"),
    "OSQP": ("eps_abs", "eps_rel"),
    "PIQP": ("eps_abs", "eps_rel", "eps_duality_gap_abs", "eps_duality_gap_rel"),
    "SCIP": ("numerics/feastol", "limits/gap"),
    "SCIPY": _LP_TOLERANCES,
    "SCS": ("eps_abs", "eps_rel"),
}
_TIME_LIMITS = {
    "CLARABEL": "time_limit",
    "HIGHS": "time_limit",
    "OSQP": "time_limit",
    "SCIP": "limits/time",
    "SCIPY": "time_limit",
    "SCS": "time_limit_secs",
}
_TIGHTEST = {"HIGHS": 1e-10, "SCIPY": 1e-10, "SCIP": 1e-9}  # they refuse anything smaller
_NESTED = {"SCIP": "scip_params", "SCIPY": "scipy_options"}


@dataclass(frozen=True)
class Entrant:
    """A solver's name or instance, with the user's options."""

    solver: Any
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return self.solver if isinstance(self.solver, str) else str(self.solver.name())

    def describe(self) -> str:
        """Return what must stay the same for two rows to belong to one column."""
        return self.name + (f" {dict(sorted(self.options.items()))}" if self.options else "")

    def options_at(self, tolerance: float, time_limit: float, *, mixed_integer: bool) -> dict[str, Any]:
        """Return the options that aim at a tolerance. A subclass of a known interface gets its options."""
        lineage = (
            [self.solver] if isinstance(self.solver, str) else [c.__name__ for c in type(self.solver).mro()]
        )
        base = next((name for name in lineage if name in cp.settings.SOLVERS), "")
        goal = max(float(f"{tolerance / _MARGIN:.6g}"), _TIGHTEST.get(base, 0))
        options: dict[str, Any] = dict.fromkeys(_TOLERANCES.get(base, ()), goal)
        if base == "SCIPY":  # linprog and milp each know their own options only
            options = {name: goal for name in options if name.startswith("mip") == mixed_integer}
        if base == "SCS" and "eps" in self.options:  # which stands for both of its tolerances
            options = {}
        if base in _TIME_LIMITS:  # a solver that stops by itself saves starting another worker
            options[_TIME_LIMITS[base]] = time_limit
        if nest := _NESTED.get(base):
            method = {"method": "highs"} if base == "SCIPY" else {}
            own = {name: value for name, value in options.items() if name not in self.options}
            return self.options | {nest: method | own | self.options.get(nest, {})}
        return options | self.options


def installed_solvers() -> list[str]:
    """Return the names of CVXPY's installed solvers, after ``"SCALED_CLARABEL"``, which is zonodl's default.

    Examples
    --------
    >>> {"SCALED_CLARABEL", "CLARABEL", "HIGHS"} <= set(installed_solvers())
    True
    """
    return [DEFAULT_SOLVER, *sorted(set(cp.installed_solvers()))]


def as_entrants(solvers: Any) -> dict[str, Entrant]:
    """Return the solvers by label, from names, instances and (solver, options) pairs, or a dict of those."""
    installed = installed_solvers()
    if solvers is None:
        solvers = installed
    elif isinstance(solvers, str) or not isinstance(solvers, Iterable):
        solvers = [solvers]
    entrants: dict[str, Entrant] = {}
    for key, given in solvers.items() if isinstance(solvers, Mapping) else ((None, each) for each in solvers):
        if isinstance(given, Mapping) and key is not None:
            given = (key, given)
        entrant = _as_entrant(given, installed)
        label = entrant.name if key is None else str(key)
        if label in entrants and not (isinstance(given, str) and entrants[label].describe() == label):
            raise ValueError(f"Two solvers are called {label}. Pass a dict that gives each its own label.")
        entrants[label] = entrant
    if not entrants:
        raise ValueError(f"No solver was given. Choose from {', '.join(installed)}.")
    return entrants


def _as_entrant(given: Any, installed: list[str]) -> Entrant:
    solver, options = given if isinstance(given, tuple | list) and len(given) == 2 else (given, {})
    if not isinstance(solver, str | Solver) or not isinstance(options, Mapping):
        raise TypeError(
            f"A solver is {given!r:.80}; give a name, an instance of a CVXPY solver class, "
            "or a pair of one of those and a dict of options."
        )
    if isinstance(solver, Solver):
        if solver.name() in cp.settings.SOLVERS:
            raise ValueError(f"CVXPY needs a custom solver's name() to differ from {solver.name()!r}.")
        return Entrant(solver, dict(options))
    name = solver.strip().upper()
    if name not in installed:
        cause = "is not installed" if name in cp.settings.SOLVERS else "is unknown"
        raise ValueError(f"The solver {solver!r} {cause}. Choose from {', '.join(installed)}.")
    return Entrant(ScaledClarabel() if name == DEFAULT_SOLVER else name, dict(options))
