"""Each solver's own update interface, behind one call that returns primal and dual values or ``None``."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import daqp
import numpy as np
from scipy import sparse

from zonodl._core.arrays import FloatArray

from ._program import Program

Candidate: TypeAlias = tuple[FloatArray, FloatArray] | None

_ACCURACY = 1e-10
_DAQP_INFINITY = 1e30
_DAQP_EQUALITY, _DAQP_SOFT = 5, 8
_SOFTNESS = 1e6
_HIGHS_DUAL, _HIGHS_PRIMAL = 1, 4
_OSQP_SETTINGS = {
    "eps_abs": 10 * _ACCURACY, "eps_rel": 0.0, "max_iter": 1000, "check_termination": 10,
    "adaptive_rho_tolerance": 2, "verbose": False,
}  # fmt: skip


class Backend(Protocol):
    def solve(self, program: Program, *, new_matrices: bool) -> Candidate: ...


def _lower_bounds(program: Program, infinity: float) -> FloatArray:
    lower = program.b.copy()
    lower[program.n_equalities :] = -infinity
    return lower


class Daqp:
    """Dense dual active set, which restarts from the last active set."""

    def __init__(self) -> None:
        self._model: Any = None
        self._prices: Any = None

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        lower = _lower_bounds(program, _DAQP_INFINITY)
        if self._model is None or new_matrices:
            sense = np.zeros(len(lower), dtype=np.intc)
            sense[: program.n_equalities] = _DAQP_EQUALITY
            if program.prices is not None:
                sense[np.isfinite(program.prices)] = _DAQP_SOFT
            # DAQP keeps pointers into these arrays.
            self._data = (program.P.toarray(), program.A.toarray(), sense)
            self._model, self._prices = daqp.Model(), None
            # A singular Hessian gets proximal steps; their default weight is too small for this accuracy.
            self._model.settings = {
                "primal_tol": _ACCURACY / 100,
                "eta_prox": _ACCURACY / 100,
                "eps_prox": -0.01,
                "rho_soft": _SOFTNESS,
            }
            flag, _ = self._model.setup(self._data[0], program.q, self._data[1], program.b, lower, sense)
        else:
            flag = self._model.update(f=program.q, bupper=program.b, blower=lower)
        if flag >= 0:
            x, _, flag, info = (
                self._model.solve()
                if program.prices is None
                else self._solve_priced(program.q, program.prices)
            )
            if flag > 0:
                return np.array(x), np.array(info["lam"])
        self._model = None
        return None

    def _solve_priced(self, q: FloatArray, prices: FloatArray) -> Any:
        """DAQP charges a broken row a small square as well. A second solve cancels that square's pull."""
        if not np.array_equal(prices, self._prices):  # which costs a new factorisation
            self._model.soft_weights(w_u=np.where(prices < np.inf, prices, 0.0))
            self._prices = prices
        x, value, flag, info = self._model.solve()
        if flag > 0 and (surplus := np.maximum(info["lam"] - prices, 0)).any():
            self._model.update(f=q - surplus @ self._data[1])
            x, value, flag, info = self._model.solve()
        return x, value, flag, {"lam": np.minimum(info["lam"], prices)}


class Piqp:
    """Sparse interior point, which keeps its symbolic factorisation."""

    def __init__(self) -> None:
        self._solver: Any = None
        self._near: Any = None

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        import piqp

        k = program.n_equalities
        # Far bounds stall the method, so it does without them. The residual check still sees them.
        near = k + np.flatnonzero(program.b[k:] < 1e5)
        if not np.array_equal(near, self._near):
            self._solver, self._near = None, near
        data = {"c": program.q, "b": program.b[:k], "h_u": program.b[near]}
        if self._solver is None or new_matrices:
            matrices = {"P": program.P, "A": program.A[:k], "G": program.A[near]}
            data |= {name: sparse.csc_matrix(matrix) for name, matrix in matrices.items()}
        if self._solver is None:
            self._solver = piqp.SparseSolver()
            settings = self._solver.settings
            settings.eps_abs = settings.eps_rel = _ACCURACY
            settings.eps_duality_gap_abs = settings.eps_duality_gap_rel = _ACCURACY / 100
            settings.max_iter = 100
            self._solver.setup(**data)
        else:
            self._solver.update(**data)
        if self._solver.solve() not in (piqp.PIQP_SOLVED, piqp.PIQP_MAX_ITER_REACHED):
            return None
        result = self._solver.result
        y = np.zeros(len(program.b))
        y[:k], y[near] = result.y, result.z_u
        return np.array(result.x), y


class Osqp:
    """Operator splitting from the last solution, on one factorisation. It retires if it keeps stalling."""

    def __init__(self) -> None:
        self._solver: Any = None
        self._credit = 2

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        import osqp

        if self._credit <= 0:
            return None
        data = {"q": program.q, "l": _lower_bounds(program, np.inf), "u": program.b}
        if self._solver is None or new_matrices:
            P, A = (sparse.csc_matrix(matrix) for matrix in (program.P, program.A))
            self._solver = osqp.OSQP(algebra="builtin")
            self._solver.setup(P=P, A=A, **data, **_OSQP_SETTINGS)
        else:
            self._solver.update(**data)
        result = self._solver.solve(raise_error=False)
        if result.info.status_val == osqp.SolverStatus.OSQP_SOLVED:
            self._credit = min(self._credit + 1, 4)
            # A row whose terms all vanish is checked more strictly than the method converges.
            return np.where(np.abs(result.x) > 20 * _ACCURACY, result.x, 0.0), np.array(result.y)
        self._credit -= 2
        return None


class Highs:
    """Simplex for linear programs, which restarts from the last basis."""

    def __init__(self) -> None:
        self._highs: Any = None
        self._b: Any = None

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        import highspy

        A, lower = program.A, _lower_bounds(program, np.inf)
        m, n = A.shape
        if self._highs is None:
            self._highs, new_matrices = highspy.Highs(), True
            self._highs.setOptionValue("output_flag", False)
            self._highs.setOptionValue("small_matrix_value", 1e-12)
            for side in ("primal", "dual"):
                self._highs.setOptionValue(f"{side}_feasibility_tolerance", _ACCURACY)
        highs = self._highs
        # The last basis is still feasible if only the costs have changed.
        is_feasible = not new_matrices and np.array_equal(program.b, self._b)
        highs.setOptionValue("simplex_strategy", _HIGHS_PRIMAL if is_feasible else _HIGHS_DUAL)
        self._b = program.b.copy()
        if new_matrices:
            basis = highs.getBasis()
            highs.clearModel()
            highs.addVars(n, np.full(n, -np.inf), np.full(n, np.inf))
            highs.addRows(m, lower, program.b, A.nnz, A.indptr[:-1], A.indices, A.data)
            if basis.valid:
                highs.setBasis(basis)
        elif not is_feasible:
            highs.changeRowsBounds(m, np.arange(m, dtype=np.int32), lower, program.b)
        highs.changeColsCost(n, np.arange(n, dtype=np.int32), program.q)
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            self._highs = None
            return None
        solution = highs.getSolution()
        return np.array(solution.col_value), -np.array(solution.row_dual)


class Clarabel:
    """Sparse interior point on a homogeneous embedding: the slowest, and the last resort."""

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        import clarabel

        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.tol_feas = settings.tol_gap_abs = settings.tol_gap_rel = _ACCURACY / 100
        k = program.n_equalities
        cones = [clarabel.ZeroConeT(k), clarabel.NonnegativeConeT(len(program.b) - k)]
        P, A = sparse.triu(program.P, format="csc"), program.A.tocsc()
        result = clarabel.DefaultSolver(P, program.q, A, program.b, cones, settings).solve()
        return None if "Infeasible" in str(result.status) else (np.array(result.x), np.array(result.z))


def _solve_lp(cost: FloatArray, A: Any, b: FloatArray, n_equalities: int) -> Candidate:
    program = Program(sparse.csr_array((len(cost), len(cost))), cost, sparse.csr_array(A), b, n_equalities)
    return Highs().solve(program, new_matrices=True)


def infeasibility(program: Program) -> float:
    """Return the least possible violation of the constraints, relative to the data that forces it."""
    k, n = program.n_equalities, len(program.q)
    A = sparse.vstack([program.A, -program.A[:k], sparse.csr_array((1, n))])
    b = np.concatenate([program.b, -program.b[:k], [0.0]])
    size = -b.min()
    if size < 1e-100:
        return 0.0
    cost = np.append(np.zeros(n), 1.0)
    found = _solve_lp(cost, sparse.hstack([A, -np.ones((len(b), 1))]), b / size, 0)
    if found is None:
        return 0.0
    # The multipliers must prove it too: beside loose bounds, the violation alone may be rounding error.
    x, y = found
    return float(min(x[-1], -y @ b / size) / max(1.0, np.abs(y) @ np.abs(b) / size))


def has_descent_ray(program: Program) -> bool:
    """Tell whether the objective falls for ever along some feasible direction."""
    if not program.q.any():
        return False
    n, cost = len(program.q), program.q / np.abs(program.q).max()
    A = sparse.vstack([program.P, program.A, sparse.eye_array(n), -sparse.eye_array(n)])
    b = np.concatenate([np.zeros(n + len(program.b)), np.ones(2 * n)])
    found = _solve_lp(cost, A, b, n + program.n_equalities)
    return found is not None and bool(cost @ found[0] < -1e-7)
