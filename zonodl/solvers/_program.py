"""A quadratic program as arrays."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from zonodl._core.arrays import FloatArray, IntArray


@dataclass
class Program:
    """Minimise ``x'Px / 2 + q'x`` with ``Ax <= b``, where the first ``n_equalities`` rows are tight.

    A row with a finite entry in ``prices`` may be broken, at that cost for each unit.
    """

    P: sparse.csr_array
    q: FloatArray
    A: sparse.csr_array
    b: FloatArray
    n_equalities: int
    prices: FloatArray | None = None

    def simple_bounds(self) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the inequalities that hold one variable, and that variable and its coefficient in each."""
        A, k = self.A, self.n_equalities
        rows = k + np.flatnonzero(np.diff(A.indptr)[k:] == 1)
        rows = rows[A.data[A.indptr[rows]] != 0]
        return rows, A.indices[A.indptr[rows]], A.data[A.indptr[rows]]
