"""Quadratic programs with fixed matrices, reduced once to a least-distance problem.

The equalities are eliminated and the objective is whitened, so that a call only shifts bounds. Variables
that cost nothing, lie in a box and enter a few equalities alone (the weights of a zonotope's generators)
stay outside the dense part, where there could be thousands of them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from zonodl._core.arrays import BoolArray, FloatArray, IntArray

from ._compile_backends import Candidate, Daqp
from ._compile_boxed import solve_boxed
from ._compile_form import ParametricForm
from ._program import Program

Map = Callable[[FloatArray], FloatArray]

_MAX_FREEDOM = 600
_MAX_ROWS = 4000
_MAX_COUPLINGS = 64
_SMALL = 300


class Condensed:
    """Holds ``x = particular + basis @ w`` with objective ``|w|^2 / 2``; raises ``LinAlgError`` if unfit."""

    _basis: FloatArray
    _project: Map
    _reduce: Map
    _expand: Map

    def __init__(self, program: Program, form: ParametricForm | None) -> None:
        """Without the ``form`` no variable counts as boxed, and the program may have prices."""
        A, k = program.A, program.n_equalities
        boxes = _find_boxed(program, form) if form else np.zeros((3, 0), dtype=np.int64)
        self._boxed, self._upper_rows, self._lower_rows = boxes
        self._free = np.setdiff1d(np.arange(A.shape[1]), self._boxed)
        touched = np.diff(A[:, self._boxed].indptr) > 0
        self._couplings = np.flatnonzero(touched[:k])
        self._eliminated = np.flatnonzero(~touched[:k])
        inequalities = k + np.flatnonzero(~touched[k:])
        n = len(self._free)
        check_size(n - len(self._eliminated), len(inequalities))

        dense_part = A[:, self._free]
        self._P = program.P[self._free][:, self._free]
        self._eliminate(dense_part[self._eliminated])

        rows = np.concatenate([self._couplings, inequalities])
        M = dense_part[rows] @ self._basis
        lengths = np.linalg.norm(M, axis=1)
        # Rows that the equalities already decide are left to the residual check.
        movable = lengths > 1e-12 * (abs(dense_part[rows]) @ np.linalg.norm(self._basis, axis=1))
        if not movable[: len(self._couplings)].all():
            raise np.linalg.LinAlgError("An equality holds boxed variables alone.")
        if program.prices is not None and np.isfinite(program.prices[rows[~movable]]).any():
            raise np.linalg.LinAlgError("The equalities decide a row that has a price.")
        self._rows, self._lengths = rows[movable], lengths[movable]
        self._M = M[movable] / self._lengths[:, None]
        self._unit_rows = sparse.csr_array(dense_part[self._rows] / self._lengths[:, None])
        self._unit_columns = self._unit_rows.T.tocsr()
        if len(self._boxed):
            self._prepare_boxed(program)
        else:
            identity = sparse.eye_array(self._M.shape[1], format="csr")
            origin = np.zeros(self._M.shape[1])
            self._reduced = Program(identity, origin, sparse.csr_array(self._M), self._lengths, 0)
            self._daqp = Daqp()
        self._n_variables, self._n_rows, self._n_equalities = A.shape[1], A.shape[0], k
        self._reduce, self._expand = self._to_bounds, self._to_solution
        if sum(A.shape) <= _SMALL:
            self._reduce = _tabulated(self._to_bounds, sum(A.shape))
            reduced_size = A.shape[1] + n + sum(self._M.shape) + len(self._boxed)
            self._expand = _tabulated(self._to_solution, reduced_size)

    def _eliminate(self, E: sparse.csr_array) -> None:
        k, n = E.shape
        if ((self._P.diagonal() == 0) & (np.bincount(E.indices, minlength=n) == 0)).any():
            raise np.linalg.LinAlgError("A variable has neither curvature nor an equality.")
        # Projecting random vectors gives an orthonormal null space without a dense factorisation of E.
        saddle = sparse.block_array([[sparse.eye_array(n), E.T], [E, None]], format="csc")
        if sparse.csgraph.structural_rank(saddle) < n + k:
            raise np.linalg.LinAlgError("The equalities are dependent.")
        try:
            self._project = splu(saddle, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.1).solve
        except RuntimeError as error:
            raise np.linalg.LinAlgError("The equalities are dependent.") from error
        null = np.random.default_rng(0).standard_normal((n, n - k))
        for _ in range(2):
            null = np.linalg.qr(self._project(np.vstack([null, np.zeros((k, n - k))]))[:n])[0]
        curvatures, axes = np.linalg.eigh(null.T @ (self._P @ null))
        if not curvatures[0] > 1e-13 * curvatures[-1] or np.abs(E @ null).max(initial=0.0) > 1e-11:
            raise np.linalg.LinAlgError("The objective is not strictly convex on the equalities.")
        self._basis = null @ (axes / np.sqrt(curvatures))

    def _prepare_boxed(self, program: Program) -> None:
        A, b, k = program.A, program.b, len(self._couplings)
        self._upper_entries = A.data[A.indptr[self._upper_rows]]
        self._lower_entries = A.data[A.indptr[self._lower_rows]]
        upper, lower = b[self._upper_rows] / self._upper_entries, b[self._lower_rows] / self._lower_entries
        self._middle, self._radius = (upper + lower) / 2, (upper - lower) / 2
        if (self._radius < 0).any():
            raise np.linalg.LinAlgError("A box is empty.")
        self._columns = A[self._couplings][:, self._boxed].toarray() / self._lengths[:k, None]
        self._shift = self._columns @ self._middle
        # Orthonormal couplings keep the Newton matrix well conditioned.
        left, singular, _ = np.linalg.svd(self._M[:k], full_matrices=False)
        if len(singular) < k or singular[-1] < 1e-8:
            raise np.linalg.LinAlgError("The boxed variables' equalities are dependent without them.")
        self._mix = left.T / singular[:, None]
        self._M[:k] = self._mix @ self._M[:k]
        self._generators = np.ascontiguousarray(self._mix @ self._columns * self._radius)
        self._generator_lengths = np.maximum(np.linalg.norm(self._generators, axis=0), 1e-150)
        self._gram = self._M @ self._M.T

    def _to_bounds(self, data: FloatArray) -> FloatArray:
        """Map the stacked ``q`` and ``b`` to the optimum without inequalities, and the room it leaves."""
        n, k = len(self._free), len(self._couplings)
        q, b = data[self._free], data[self._n_variables :]
        free = self._project(np.concatenate([np.zeros(n), b[self._eliminated]]))[:n]
        free -= self._basis @ ((self._P @ free + q) @ self._basis)
        bounds = b[self._rows] / self._lengths - self._unit_rows @ free
        if k:
            bounds[:k] = self._mix @ (bounds[:k] - self._shift)
        return np.concatenate([free, bounds])

    def _to_solution(self, reduced: FloatArray) -> FloatArray:
        """Map the stacked ``q``, that optimum and the reduced solution to the stacked ``x`` and ``y``."""
        n, k = len(self._free), len(self._couplings)
        ends = np.cumsum([self._n_variables, n, self._M.shape[1], len(self._rows)])
        q, free, w, multipliers, weights = np.split(reduced.copy(), ends)
        x, y = np.empty(self._n_variables), np.zeros(self._n_rows)
        if k:
            multipliers[:k] = multipliers[:k] @ self._mix
            x[self._boxed] = self._middle + self._radius * weights
            pull = -multipliers[:k] @ self._columns
            y[self._upper_rows], y[self._lower_rows] = pull / self._upper_entries, pull / self._lower_entries
        free += self._basis @ w
        x[self._free], y[self._rows] = free, multipliers / self._lengths
        gradient = self._P @ free + q[self._free] + self._unit_columns @ multipliers
        y[self._eliminated] = -self._project(np.concatenate([gradient, np.zeros(len(self._eliminated))]))[n:]
        return np.concatenate([x, y])

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        start = self._reduce(np.concatenate([program.q, program.b]))
        free, bounds = start[: len(self._free)], start[len(self._free) :]
        if len(self._boxed):
            found = solve_boxed(self._gram, self._generators, self._generator_lengths, bounds)
            if found is None:
                return None
            reduced = [-found[1] @ self._M, found[1], found[0]]
        elif (size := -bounds.min(initial=0.0)) > 0:
            size = max(size, np.abs(free).max())
            if program.prices is not None:
                size = 16.0 ** np.ceil(np.log2(size) / 4)  # so that the scaled prices seldom change
                self._reduced.prices = program.prices[self._rows] * self._lengths / size
            self._reduced.b = bounds / size
            if (found := self._daqp.solve(self._reduced, new_matrices=False)) is None:
                return None
            reduced = [size * found[0], size * found[1]]
        else:
            reduced = [np.zeros(sum(self._M.shape))]
        solution = self._expand(np.concatenate([program.q, free, *reduced]))
        signed = solution[self._n_variables + self._n_equalities :]
        np.maximum(signed, 0.0, out=signed)  # of a box's two bounds, only the one that is pressed has a price
        return solution[: self._n_variables], solution[self._n_variables :]


def check_size(freedom: int, n_inequalities: int) -> None:
    """Raise ``LinAlgError`` unless a problem with so many degrees of freedom suits :class:`Condensed`."""
    if not 0 < freedom <= _MAX_FREEDOM or n_inequalities > _MAX_ROWS:
        raise np.linalg.LinAlgError("The reduced problem is empty, or too large for dense algebra.")


def _tabulated(function: Map, size: int) -> Map:
    """Turn an affine function into one matrix product, since small ones cost only their calls' overhead."""
    offset = function(np.zeros(size))
    matrix = np.column_stack([function(unit) - offset for unit in np.eye(size)])
    return lambda vector: matrix.dot(vector) + offset


def _undetermined(E: sparse.csr_array) -> BoolArray:
    """Mark the unknowns that the pattern of ``E`` leaves open (Dulmage and Mendelsohn's first block)."""
    row_of = sparse.csgraph.maximum_bipartite_matching(E, perm_type="row")
    pattern, reached, count = abs(E), row_of < 0, -1
    while count < reached.sum():
        count = reached.sum()
        reached |= np.append(pattern @ reached > 0, True)[row_of]
    return np.asarray(reached)


def _find_boxed(program: Program, form: ParametricForm) -> tuple[IntArray, IntArray, IntArray]:
    """Return the boxed variables, and the rows of their upper and of their lower bounds."""
    A, k, n = program.A, program.n_equalities, len(program.q)
    varying: BoolArray = np.diff(form.b[:, :-1].indptr) > 0
    bounds, columns, entries = program.simple_bounds()
    above, below = ((side & ~varying[bounds]) for side in (entries > 0, entries < 0))
    upper, lower = np.full(n, -1), np.full(n, -1)
    upper[columns[above]], lower[columns[below]] = bounds[above], bounds[below]
    costless = (np.diff(program.P.indptr) == 0) & (abs(form.q).sum(axis=1) == 0)
    only_bounded = np.bincount(A.indices[A.indptr[k] :], minlength=n) == 2
    loose = np.zeros(n, dtype=bool)
    loose[costless] = _undetermined(A[:k][:, costless])
    boxed = np.flatnonzero((upper >= 0) & (lower >= 0) & loose & only_bounded)
    if not 0 < np.count_nonzero(np.diff(A[:k][:, boxed].indptr)) <= _MAX_COUPLINGS:
        boxed = boxed[:0]
    return boxed, upper[boxed], lower[boxed]
