"""Turn a parametrised linear or quadratic program into a fast, checked function."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import InfeasibleError, SolverError

from . import _compile_backends as backends
from ._compile_condensed import Condensed
from ._compile_dual import Dual
from ._compile_form import ParametricForm
from ._compile_hinged import Hinged
from ._compile_residual import assess, extents, has_drifted
from ._program import Program
from ._scaling import Units, typical_units

_TOLERANCE = 1e-8
_LAST_RESORT = 1e-6  # accepted only when no solver does better
_DUST = 1e-12
_DENSE_VARIABLES = 80
_BACKENDS: dict[str, type[backends.Backend]] = {
    "DAQP": backends.Daqp,
    "HIGHS": backends.Highs,
    "OSQP": backends.Osqp,
    "PIQP": backends.Piqp,
    "CLARABEL": backends.Clarabel,
}


@dataclass(frozen=True, eq=False)
class CompiledSolution:
    """A checked optimum. ``solution[variable]`` is that variable's value.

    Attributes
    ----------
    value : float
        The objective.
    residual : float
        The largest relative error in the optimality conditions: below 1e-8 if any solver gets there, and
        never above 1e-6.
    solver : str
        The solver that gave the answer.
    """

    value: float
    residual: float
    solver: str
    _form: ParametricForm = field(repr=False)
    _x: FloatArray = field(repr=False)
    _y: FloatArray = field(repr=False)
    _theta: FloatArray = field(repr=False)

    def __getitem__(self, variable: cp.Variable) -> FloatArray:
        return self._form.read(variable, self._x)

    def unpack(self) -> None:
        """Set the problem's parameter values, variable values and duals, as its ``solve`` would."""
        self._form.unpack(self._theta, self._x, self._y, self.value)


class _Answer(NamedTuple):
    solver: str
    x: FloatArray
    y: FloatArray
    objective: float
    residual: float


def _is_acceptable(answer: _Answer | None) -> bool:
    return answer is not None and answer.residual <= _LAST_RESORT


class _Workspace:
    """The problem in one choice of units, with the solvers that have been set up for it."""

    def __init__(self, form: ParametricForm, theta: FloatArray, units: Units, solver: str | None) -> None:
        self.units = units
        rows, columns, cost = units.row_factors, units.column_factors, 1 / units.cost
        self.rows, self.columns = rows, columns
        p_scales = cost * columns[form.P.rows] * columns[form.P.columns]
        a_scales = rows[form.A.rows] * columns[form.A.columns]
        self._vectors = sparse.vstack([form.q * (cost * columns)[:, None], form.b * rows[:, None]], "csr")
        if self._vectors.shape[0] * form.n_theta < 20_000:
            self._vectors = self._vectors.toarray()
        self.program = form.at(theta)
        self.program.P.data *= p_scales
        self.program.A.data *= a_scales
        self._varying = [
            (matrix, source.entries, scales, extents(matrix))
            for matrix, source, scales in (
                (self.program.P, form.P, p_scales),
                (self.program.A, form.A, a_scales),
            )
            if source.varies
        ]
        self.load(theta)
        self.solvers: dict[str, backends.Backend] = {}
        if solver is None and form.P.entries.nnz and not self._varying:
            with suppress(np.linalg.LinAlgError):
                self.solvers["CONDENSED"] = Condensed(self.program, form)
            for kind in (Hinged, Dual):
                if not self.solvers and len(columns) > _DENSE_VARIABLES:
                    with suppress(np.linalg.LinAlgError):
                        self.solvers["CONDENSED"] = kind(self.program)
        for name in [solver] if solver else self._ranking():
            self.solvers[name] = _BACKENDS[name]()

    def _ranking(self) -> list[str]:
        m, n = self.program.A.shape
        dense = m > 0 and (n <= _DENSE_VARIABLES or (n <= 400 and self.program.A.nnz > m * n / 4))
        linear = self.program.P.nnz == 0
        splitting = m > 0 and not (dense or linear or self._varying or self.solvers)
        return ["DAQP"] * dense + ["HIGHS"] * linear + ["OSQP"] * splitting + ["PIQP", "CLARABEL"]

    def load(self, theta: FloatArray) -> bool:
        """Take new parameter values, and tell whether the units still suit them."""
        vectors, n = self._vectors @ theta, len(self.columns)
        self.program.q, self.program.b = vectors[:n], vectors[n:]
        suits = True
        for matrix, entries, scales, reference in self._varying:
            matrix.data[:] = entries @ theta * scales
            suits = suits and not has_drifted(matrix, reference)
        return suits

    def forget_dust(self) -> bool:
        """Zero the right-hand sides that are rounding error in the user's units and beside the others.

        A closed loop that has converged leaves such states, and no solver resolves them.
        """
        sizes = np.abs(self.program.b)
        dust = (sizes > 0) & (sizes < _DUST * np.minimum(1.0, self.rows))
        self.program.b[dust] = 0.0
        return bool(dust.any())

    def attempts(self, program: Program) -> Iterator[tuple[str, backends.Candidate]]:
        for name, solver in self.solvers.items():
            yield name, solver.solve(program, new_matrices=bool(self._varying))


class CompiledProblem:
    """The function that :func:`compile` returns. Threads that share one take turns; copies run side by side.

    Attributes
    ----------
    problem : cvxpy.Problem
    parameters : tuple of cvxpy.Parameter
        The order of the positional arguments.
    """

    def __init__(
        self, problem: cp.Problem, parameters: Sequence[cp.Parameter] | None, solver: str | None
    ) -> None:
        if not isinstance(problem, cp.Problem):
            raise TypeError(f"compile takes a CVXPY problem; got {type(problem).__name__}.")
        self._form = ParametricForm(problem)
        known = {parameter.id: parameter for parameter in problem.parameters()}
        if isinstance(parameters, cp.Parameter):
            parameters = [parameters]
        self.problem = problem
        self.parameters = tuple(known.values() if parameters is None else parameters)
        for parameter in self.parameters:
            if not isinstance(parameter, cp.Parameter) or known.pop(parameter.id, None) is None:
                raise ValueError(f"{parameter} is listed twice or is not a parameter of this problem.")
        self._all_parameters = (*self.parameters, *known.values())
        self._solver = None if solver is None else solver.upper()
        if self._solver not in (None, *_BACKENDS):
            raise ValueError(f"solver is {solver!r}; give one of {', '.join(_BACKENDS)}, or None.")
        if self._solver == "HIGHS" and self._form.P.entries.nnz:
            raise ValueError("compile uses HIGHS for linear programs only; this objective is quadratic.")
        self._workspace: _Workspace | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledProblem, (self.problem, self.parameters, self._solver)

    def __deepcopy__(self, memo: object) -> CompiledProblem:
        # The copy shares the CVXPY model, so that the caller's variables still index its solutions.
        return CompiledProblem(self.problem, self.parameters, self._solver)

    def __call__(self, /, *values: ArrayLike, **named: ArrayLike) -> CompiledSolution:
        """Solve for these parameter values. A parameter that is left out uses its ``.value``."""
        if named or len(values) != len(self._all_parameters):
            values = self._bind(values, named)
        theta = self._form.stack(self._all_parameters, values)
        with self._lock:  # the solvers keep state, and release the interpreter's lock
            return self._optimum(theta)

    def _optimum(self, theta: FloatArray) -> CompiledSolution:
        found = None
        if (space := self._workspace) is not None and space.load(theta):
            found = self._solve(space)
        if space is None or not _is_acceptable(found):
            space = self._workspace = self._prepare(theta, typical_units(self._form.at(theta)))
            found = self._solve(space)
        if found is not None and not _is_acceptable(found) and found.x.any():
            size, quadratic = float(np.abs(found.x).max()), bool(space.program.P.data.any())
            resized = self._prepare(theta, space.units.resized(size, quadratic=quadratic))
            if _is_acceptable(found := self._solve(resized)):
                space = self._workspace = resized
        if not _is_acceptable(found) and space.forget_dust():
            found = self._solve(space)
        if found is None or not _is_acceptable(found):
            raise SolverError(
                f"No answer from {', '.join(space.solvers)} passed the residual check. "
                "The problem is ill conditioned, or on the edge of feasibility."
            )
        name, x, y, objective, residual = found
        form, cost = self._form, space.units.cost
        return CompiledSolution(
            form.sign * float(objective * cost + form.offset @ theta),
            residual,
            name,
            form,
            x * space.columns,
            y * space.rows * cost,
            theta,
        )

    def _prepare(self, theta: FloatArray, units: Units) -> _Workspace:
        return _Workspace(self._form, theta, units, self._solver)

    def _solve(self, space: _Workspace) -> _Answer | None:
        """Return the first answer that meets the tolerance, or else the best there is."""
        program, best, diagnosed = space.program, None, False
        for relaxed in (False, True):
            # A feasible set that has shrunk to a point may be empty by a rounding error.
            for name, candidate in space.attempts(_relax(program) if relaxed else program):
                if candidate is not None:
                    answer = _Answer(name, *candidate, *assess(program, *candidate))
                    if answer.residual <= _TOLERANCE:
                        return answer
                    if answer.residual < (np.inf if best is None else best.residual):
                        best = answer
                    is_bounded = name == "CONDENSED" or _is_acceptable(answer)
                    diagnosed = diagnosed or (is_bounded and _is_feasible(program, answer.x))
                if not diagnosed and (name != "OSQP" or self._solver):  # its stalling is no symptom
                    _raise_if_ill_posed(program)
                    diagnosed = True
            if _is_acceptable(best):
                break
        return best

    def _bind(self, values: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        names = [parameter.name() for parameter in self._all_parameters]
        if len(values) > len(self.parameters):
            raise TypeError(f"Got {len(values)} values for the parameters {names[: len(self.parameters)]}.")
        for name in named:
            if names.count(name) != 1 or names.index(name) < len(values):
                raise TypeError(f"{name!r} must name one parameter without a value; the names are {names}.")
        rest = [named.get(p.name(), p.value) for p in self._all_parameters[len(values) :]]
        for name, value in zip(names[len(values) :], rest, strict=True):
            if value is None:
                raise ValueError(f"Parameter {name} has no value; pass one, or set its .value.")
        return (*values, *rest)


def _relax(program: Program) -> Program:
    b = program.b.copy()
    b[program.n_equalities :] += _TOLERANCE / 2 * np.abs(b[program.n_equalities :])
    return replace(program, b=b)


def _is_feasible(program: Program, x: FloatArray) -> bool:
    costless = replace(program, P=0 * program.P, q=0 * program.q)
    return assess(costless, x, np.zeros(len(program.b)))[1] <= _TOLERANCE


def _raise_if_ill_posed(program: Program) -> None:
    if backends.infeasibility(program) > _TOLERANCE / 4:
        raise InfeasibleError("The problem is infeasible for these parameter values.")
    if backends.has_descent_ray(program):
        raise SolverError("The problem is unbounded for these parameter values.")


def compile(
    problem: cp.Problem, parameters: Sequence[cp.Parameter] | None = None, *, solver: str | None = None
) -> CompiledProblem:
    """Turn a parametrised linear or quadratic program into a fast function of its parameters.

    The data of a DPP problem is affine in its parameters. That map is extracted once; a call applies it,
    hands the scaled result to a solver that is already set up, and checks the optimality conditions.
    An answer that fails the check is never returned: the next solver takes over.

    Parameters
    ----------
    problem : cvxpy.Problem
        A continuous DPP problem that reduces to an LP or a QP. Parameters may enter its matrices too.
    parameters : sequence of cvxpy.Parameter, optional
        The order of the positional arguments; ``problem.parameters()`` by default.
    solver : {"DAQP", "HIGHS", "OSQP", "PIQP", "CLARABEL"}, optional
        Use this solver alone. By default the problem's structure decides.

    Returns
    -------
    CompiledProblem
        Call it with values, by position or by the parameters' names, for a :class:`CompiledSolution`.
        It raises ``InfeasibleError``, or ``SolverError`` if the problem is unbounded or every solver fails.

    Examples
    --------
    >>> import cvxpy as cp
    >>> x, target = cp.Variable(2), cp.Parameter(2, name="target")
    >>> project = compile(cp.Problem(cp.Minimize(cp.sum_squares(x - target)), [x >= 0, cp.sum(x) == 1]))
    >>> solution = project(target=[1.0, 0.5])
    >>> solution[x].round(6), round(solution.value, 6)
    (array([0.75, 0.25]), 0.125)
    """
    return CompiledProblem(problem, parameters, solver)
