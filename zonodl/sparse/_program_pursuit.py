"""OMP in which every refit is a CVXPY problem."""

from functools import cache
from typing import Any

import cvxpy as cp
import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import InfeasibleError
from zonodl._core.progress import progress_bar
from zonodl.solvers import NotCompilableError, compile, solve

from ._constraints import Constraints, in_units
from ._direct_pursuit import PIVOT_DOUBT
from ._programs import least_squares_problem
from ._pursuit import Codes, normalized

_ACCURACY = 1e-6  # of a solver's answer, for a unit signal and unit atoms
_OCTAVES = 4  # signals share their problems with those whose norms fall in the same span of this width


class Resolver:
    """Solve one problem for many values of its parameters, and return one of its variables."""

    def __init__(self, problem: cp.Problem, variable: str, solver: str | None) -> None:
        self.problem, self.variable, self.solver = problem, problem.var_dict[variable], solver
        self.parameters = problem.param_dict
        try:
            self.compiled = compile(problem) if solver is None else None
        except NotCompilableError:
            self.compiled = None

    def __call__(self, **values: Any) -> FloatArray:
        values = {name: value for name, value in values.items() if name in self.parameters}
        if self.compiled is not None:
            return np.array(self.compiled(**values)[self.variable])
        for name, value in values.items():
            self.parameters[name].value = value
        solve(self.problem, solver=self.solver)
        return np.array(self.variable.value)


class _ProgramPursuit:
    """The problems for signals of about one size, posed for unit atoms and in units of that size."""

    def __init__(
        self, atoms: FloatArray, size: float, solver: str | None, constraints: Constraints | None
    ) -> None:
        self.atoms, norms = normalized(atoms)
        self.usable = norms > 0
        self.size, self.units = size, size / np.where(self.usable, norms, norms.max() or 1.0)
        (n_atoms, dim), restated = atoms.shape, in_units(constraints, self.units)

        def fitter(D: FloatArray) -> Resolver:
            return Resolver(
                least_squares_problem(D, np.zeros(len(D)), [0], constraints=restated), "x", solver
            )

        self.refit = fitter(self.atoms.T)
        self.project = None if constraints is None else fitter(np.eye(n_atoms))
        self.most = dim if constraints is None else n_atoms

    def _fit(self, signal: FloatArray, unused: FloatArray) -> FloatArray | None:
        try:
            return self.refit(y=signal, unused=unused) * (1 - unused)
        except InfeasibleError:  # more atoms may yet satisfy the constraints
            return None

    def _scores(
        self, signal: FloatArray, x: FloatArray, unused: FloatArray, order_recursive: bool
    ) -> FloatArray:
        """Rate the unused atoms by the root of the error that a projected gradient step along each removes."""
        step = free = x + self.atoms @ (signal - x @ self.atoms)
        if self.project is not None:
            step = self.project(y=free, unused=1.0 - self.usable)
        # Among steps that one bound cuts short, the steepest gains most. A solver's rounding gains nothing.
        held_back = np.maximum(step * (free - step), 0) * (np.abs(step) > _ACCURACY)
        scores: FloatArray = np.sqrt(step**2 + 2 * held_back) * unused
        if order_recursive and not unused.all():
            basis = np.linalg.qr(self.atoms[unused == 0].T).Q
            outside = 1 - ((self.atoms @ basis) ** 2).sum(axis=1)
            scores /= np.sqrt(np.where(outside > _ACCURACY**2, outside + PIVOT_DOUBT, 1.0))
        return scores

    def code(
        self, signal: FloatArray, sparsity: int, residual_norm: float, order_recursive: bool
    ) -> FloatArray | None:
        """Code a signal, or return None if the constraints rule out every support tried."""
        signal, unused = signal / self.size, np.ones(len(self.atoms))
        goal = max(residual_norm / self.size, _ACCURACY)
        nothing = np.zeros(len(self.atoms))
        x = nothing if self.project is None else self._fit(signal, unused)
        for _ in range(min(sparsity, self.most)):
            if x is not None and np.linalg.norm(signal - x @ self.atoms) <= goal:
                break
            scores = self._scores(signal, nothing if x is None else x, unused, order_recursive)
            if scores.max() <= _ACCURACY:
                break
            unused[scores.argmax()] = 0.0
            x = self._fit(signal, unused)
        return None if x is None else np.where(np.abs(x) > _ACCURACY / 10, x * self.units, 0.0)


def pursue_with_programs(
    atoms: FloatArray,
    signals: FloatArray,
    sparsity: int,
    *,
    residual_norm: float = 0.0,
    order_recursive: bool = False,
    solver: str | None = None,
    constraints: Constraints | None = None,
) -> Codes:
    """Code the rows of ``signals`` with the rows of ``atoms``, one CVXPY problem for each step."""
    norms = normalized(signals)[1]
    logs = np.log2(np.where(norms > 0, norms, norms.max(initial=0.0) or 1.0))
    sizes = np.exp2(_OCTAVES * np.round(logs / _OCTAVES))
    pursuit_for = cache(lambda size: _ProgramPursuit(atoms, size, solver, constraints))
    values, indices = [np.empty(0)], [np.empty(0, np.int64)]
    with progress_bar(len(signals), "Coding signals") as bar:
        for number, (signal, size) in enumerate(zip(signals, sizes, strict=True)):
            x = pursuit_for(size).code(signal, sparsity, residual_norm, order_recursive)
            if x is None:
                raise InfeasibleError(
                    f"The pursuit found no code for signal {number} that meets the constraints with "
                    f"{sparsity} atoms. Raise the sparsity, or search all supports with best_subset_problem."
                )
            indices.append(np.flatnonzero(x))
            values.append(x[indices[-1]])
            bar.update()
    starts = np.cumsum([len(line) for line in values], dtype=np.int32)
    return Codes(np.concatenate(values), np.concatenate(indices).astype(np.int32), starts)
