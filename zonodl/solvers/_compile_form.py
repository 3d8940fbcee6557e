"""A CVXPY problem as a quadratic program whose data is affine in the parameters."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.reductions.cvx_attr2constr import lower_value, recover_value_for_leaf
from scipy import sparse

from zonodl._core.arrays import FloatArray, as_count, as_floats

from ._choice import has_integers
from ._program import Program

_MAX_VARIABLES = 10_000_000


class NotCompilableError(ValueError):
    """The problem is no continuous DPP linear or quadratic program."""


class _AffineMatrix:
    """A sparse matrix of fixed pattern, whose stored entries are ``entries @ theta``."""

    def __init__(self, tensor: sparse.coo_array, shape: tuple[int, int], keep_rows: Any) -> None:
        columns, rows = np.divmod(tensor.row.astype(np.int64), max(len(keep_rows), 1))
        kept = (columns < shape[1]) & keep_rows[rows] & (tensor.data != 0)
        rows = (np.cumsum(keep_rows) - 1)[rows[kept]]
        places, slot = np.unique(rows * shape[1] + columns[kept], return_inverse=True)
        self.rows, self.columns = np.divmod(places, shape[1])
        self.shape = shape
        self.entries = sparse.csr_array(
            (tensor.data[kept], (slot, tensor.col[kept])), shape=(len(places), tensor.shape[1])
        )
        self.varies = bool((self.entries.indices < tensor.shape[1] - 1).any())

    def at(self, theta: FloatArray) -> sparse.csr_array:
        starts = np.searchsorted(self.rows, np.arange(self.shape[0] + 1))
        return sparse.csr_array((self.entries @ theta, self.columns.copy(), starts), shape=self.shape)


class ParametricForm:
    """CVXPY's canonical form, as maps from ``theta``: the stacked parameter values and a final 1."""

    def __init__(self, problem: cp.Problem) -> None:
        size = sum(variable.size for variable in problem.variables())
        as_count(size, "The number of scalar variables", 0, limit=_MAX_VARIABLES)
        self.problem = problem
        self.sign = -1.0 if isinstance(problem.objective, cp.Maximize) else 1.0
        data, self._chain, self._inverse = _canonicalise(problem)
        cone = data[cp.settings.PARAM_PROB]
        n, m, self.n_theta = cone.x.size, cone.constr_size, cone.total_param_size + 1

        tensor = sparse.coo_array(cone.A if m else (0, self.n_theta))
        offset = tensor.row >= n * m
        b = sparse.csr_array(
            (tensor.data[offset], (tensor.row[offset] - n * m, tensor.col[offset])), shape=(m, self.n_theta)
        )
        self.n_equalities = int(data["dims"].zero)
        self._finite_rows = b[:, [-1]].toarray()[:, 0] < np.inf
        self._finite_rows[: self.n_equalities] = True
        self.b = b[self._finite_rows]
        self.A = _AffineMatrix(-tensor, (self.b.shape[0], n), self._finite_rows)
        quadratic = sparse.coo_array((0, self.n_theta) if cone.P is None else cone.P)
        self.P = _AffineMatrix(quadratic, (n, n), np.ones(n, dtype=bool))
        cost = sparse.csr_array(cone.q)
        self.q, self.offset = cost[:n], cost[[n]].toarray()[0]
        if not all(np.isfinite(part.data).all() for part in (self.b, self.A.entries, self.P.entries, cost)):
            raise ValueError("The problem's constants hold NaN, or an infinite value that is no loose bound.")

        self._variables = _places(
            problem.variables(), self._chain.compose_var_id_map(), cone.var_id_to_col, cone.variables
        )
        self._parameters = _places(
            problem.parameters(), self._chain.compose_param_id_map(), cone.param_id_to_col, cone.parameters
        )
        self._attributed = {p.id for p in problem.parameters() if p.num_attributes}
        self._reduced = {
            leaf.id for leaf in (*problem.variables(), *problem.parameters()) if _is_packed(leaf)
        }

    def at(self, theta: FloatArray) -> Program:
        return Program(self.P.at(theta), self.q @ theta, self.A.at(theta), self.b @ theta, self.n_equalities)

    def stack(self, parameters: Sequence[cp.Parameter], values: Sequence[Any]) -> FloatArray:
        """Check the parameters' values and return ``theta``."""
        theta = np.ones(self.n_theta)
        for parameter, value in zip(parameters, values, strict=True):
            if sparse.issparse(value):
                value = value.toarray()
            if not (type(value) is np.ndarray and value.dtype == np.float64 and np.isfinite(value).all()):
                value = as_floats(value, f"Parameter {parameter.name()}")
            if value.shape != parameter.shape:
                raise ValueError(
                    f"Parameter {parameter.name()} has shape {parameter.shape}; got {value.shape}."
                )
            if parameter.id in self._attributed:
                _check_attributes(parameter, value)
                value = lower_value(parameter, value)
            if parameter.id in self._parameters:
                theta[self._parameters[parameter.id]] = value.ravel("F")
        return theta

    def read(self, variable: cp.Variable, x: FloatArray) -> FloatArray:
        """Pick one of the user's variables out of the canonical solution."""
        if not isinstance(variable, cp.Variable) or variable.id not in self._variables:
            raise KeyError(f"{variable} is not a variable of this problem.")
        return self._restore(variable, x[self._variables[variable.id]])

    def _restore(self, leaf: cp.Variable | cp.Parameter, entries: FloatArray) -> FloatArray:
        if leaf.id in self._reduced:
            full = recover_value_for_leaf(leaf, entries)
            return np.asarray(full.toarray() if sparse.issparse(full) else full)
        return entries.reshape(leaf.shape, order="F")

    def unpack(self, theta: FloatArray, x: FloatArray, y: FloatArray, value: float) -> None:
        """Write a solution into the problem's parameters, variables and constraints."""
        for parameter in self.problem.parameters():
            if parameter.id in self._parameters and not isinstance(parameter, cp.CallbackParam):
                parameter.save_value(self._restore(parameter, theta[self._parameters[parameter.id]]))
        duals = np.zeros(len(self._finite_rows))
        duals[self._finite_rows] = y
        self._inverse[-1].inverse_data[cp.settings.OFFSET] = 0.0
        result = SimpleNamespace(
            status="Solved", x=x, z=duals, obj_val=self.sign * value, solve_time=None, iterations=None
        )
        self.problem.unpack_results(result, self._chain, self._inverse)


def _check_attributes(parameter: cp.Parameter, value: FloatArray) -> None:
    """Refuse a value that lacks the declared sign or structure, on which convexity may rest."""
    nearest = parameter.project(value)
    error = np.abs((nearest.toarray() if sparse.issparse(nearest) else nearest) - value).max()
    if error > 1e-9 * np.abs(value).max():
        declared = " and ".join(name for name, is_set in parameter.attributes.items() if is_set)
        raise ValueError(f"Parameter {parameter.name()} is declared {declared}, but its value is not.")


def _is_packed(leaf: cp.Variable | cp.Parameter) -> bool:
    return any(leaf.attributes[name] for name in ("symmetric", "PSD", "NSD", "diag", "sparsity"))


def _places(
    leaves: Sequence[Any], renamed: dict[int, list[int]], starts: dict[int, int], final: Sequence[Any]
) -> dict[int, slice]:
    """Find where each of the user's variables or parameters sits in the canonical vector."""
    sizes = {leaf.id: leaf.size for leaf in final}
    ids = {leaf.id: renamed.get(leaf.id, [leaf.id])[0] for leaf in leaves}
    return {old: slice(starts[new], starts[new] + sizes[new]) for old, new in ids.items() if new in sizes}


def _name_shifted_arguments(node: Any, constraints: list[cp.Constraint]) -> Any:
    """Give the argument of each ``quad_form(x - parameter, Q)`` a variable, and append its definition.

    Such a term is DPP, but CVXPY refuses it for every solver that takes a quadratic objective.
    """
    if not (node.args and node.parameters()):
        return node
    args = [_name_shifted_arguments(arg, constraints) for arg in node.args]
    if isinstance(node, QuadForm) and args[0].parameters() and args[0].is_affine():
        named = cp.Variable(args[0].shape)
        constraints.append(named == args[0])
        args[0] = named
    return node if all(map(operator.is_, args, node.args)) else node.copy(args)


def _canonicalise(problem: cp.Problem) -> tuple[Any, Any, Any]:
    def refuse(reason: str) -> NotCompilableError:
        return NotCompilableError(
            f"compile takes continuous DPP linear and quadratic programs, but this problem {reason}."
        )

    if not problem.variables():
        raise refuse("has no variables")
    if has_integers(problem):
        raise refuse("has integer variables; call its solve method")
    if any(leaf.is_complex() for leaf in (*problem.variables(), *problem.parameters())):
        raise refuse("is complex")
    if not problem.is_dcp():
        raise refuse("is not convex by CVXPY's rules (DCP)")
    unset = [parameter for parameter in problem.parameters() if parameter.value is None]
    try:
        for parameter in unset:  # CVXPY evaluates the data once, though only its tensors are kept
            parameter.save_value(np.zeros(parameter.shape))
        constraints = list(problem.constraints)
        objective = _name_shifted_arguments(problem.objective, constraints)
        copy = cp.Problem(objective, constraints)  # the user's own cache stays as it is
        data, chain, inverse = copy.get_problem_data(
            cp.CLARABEL, enforce_dpp=True, canon_backend=cp.SCIPY_CANON_BACKEND, solver_opts={}
        )
    except cp.error.DPPError:
        raise refuse("is not DPP; give each product of parameters a parameter of its own") from None
    finally:
        for parameter in unset:
            parameter.save_value(None)
    if data["dims"].zero + data["dims"].nonneg < len(data["b"]):
        raise refuse("needs a second-order, exponential, power or semidefinite cone; call its solve method")
    return data, chain, inverse
