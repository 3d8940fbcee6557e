"""Quadratic programs with costs such as ``abs``, ``pos`` and ``norm1``, whose epigraph variables have no curvature.

Such a variable is the larger of two affine terms. That is the second term plus the excess of the first, so the
variable can go: what is left is a linear cost, and a row that may be broken at a price.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from zonodl._core.arrays import FloatArray

from ._compile_backends import Candidate
from ._compile_condensed import Condensed
from ._program import Program


class Hinged:
    """Solves the program without its epigraph variables; raises ``LinAlgError`` if it has none, or is still unfit."""

    def __init__(self, program: Program) -> None:
        A, k, columns = program.A, program.n_equalities, program.A.tocsc()
        is_hinge = (np.diff(columns.indptr) == 2) & (np.diff(program.P.indptr) == 0) & (program.q > 0)
        places = columns.indptr[:-1][is_hinge] + np.array([[0], [1]])
        fits = ((columns.data[places] < 0) & (columns.indices[places] >= k)).all(axis=0)
        self._hinges, self._rows = np.flatnonzero(is_hinge)[fits], columns.indices[places[:, fits]]
        if not 0 < self._rows.size == np.unique(self._rows).size:
            raise np.linalg.LinAlgError("No epigraph variable has two rows of its own.")
        self._slopes = -columns.data[places[:, fits]]
        self._kept = np.setdiff1d(np.arange(A.shape[1]), self._hinges)
        self._plain = np.setdiff1d(np.arange(A.shape[0]), self._rows)
        A = A[:, self._kept]
        first, second = (
            sparse.csr_array(A[self._rows[side]] / self._slopes[side, :, None]) for side in (0, 1)
        )
        self._terms, self._second = sparse.vstack([first, second], "csr"), second.T.tocsr()
        rows = sparse.vstack([A[self._plain], first - second], "csr")
        self._reduced = Program(program.P[self._kept][:, self._kept], program.q, rows, program.b, k)
        self._condensed = Condensed(self._reduce(program)[0], None)

    def _reduce(self, program: Program) -> tuple[Program, FloatArray]:
        prices, offsets = program.q[self._hinges], program.b[self._rows] / self._slopes
        reduced = replace(
            self._reduced,
            q=program.q[self._kept] + self._second @ prices,
            b=np.concatenate([program.b[self._plain], offsets[0] - offsets[1]]),
            prices=np.concatenate([np.full(len(self._plain), np.inf), prices]),
        )
        return reduced, offsets

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        reduced, offsets = self._reduce(program)
        if (found := self._condensed.solve(reduced, new_matrices=False)) is None:
            return None
        x, y, m = np.empty(len(program.q)), np.empty(len(program.b)), len(self._plain)
        x[self._kept], y[self._plain] = found[0], found[1][:m]
        x[self._hinges] = ((self._terms @ found[0]).reshape(2, -1) - offsets).max(axis=0)
        y[self._rows] = [found[1][m:], program.q[self._hinges] - found[1][m:]] / self._slopes
        return x, y
