"""Quadratic programs that are strictly convex only in their dual, such as a lasso with more columns than rows."""

import numpy as np
from scipy import sparse

from ._compile_backends import Candidate
from ._compile_condensed import Condensed, check_size
from ._program import Program


class Dual:
    """Solves for the multipliers; raises ``LinAlgError`` if the Hessian is not diagonal, or the dual is unfit.

    The multipliers determine each variable that has curvature. Each other one gives the dual an equality,
    and is that equality's multiplier.
    """

    def __init__(self, program: Program) -> None:
        A, curvatures, k = program.A, program.P.diagonal(), program.n_equalities
        self._flat = np.flatnonzero(curvatures == 0)
        check_size(A.shape[0] - len(self._flat), A.shape[0] - k)
        if program.P.count_nonzero() > np.count_nonzero(curvatures):
            raise np.linalg.LinAlgError("The Hessian is not diagonal.")
        self._inverse = np.divide(1, curvatures, out=np.zeros(len(curvatures)), where=curvatures > 0)
        self._response = sparse.csr_array(A * self._inverse)
        self._response.eliminate_zeros()
        self._pull = self._response.T.tocsr()
        rows = sparse.vstack([A[:, self._flat].T, -sparse.eye_array(A.shape[0], format="csr")[k:]], "csr")
        self._dual = Program(self._response @ A.T, program.b, rows, np.zeros(rows.shape[0]), len(self._flat))
        self._condensed = Condensed(self._dual, None)

    def solve(self, program: Program, *, new_matrices: bool) -> Candidate:
        dual, count = self._dual, len(self._flat)
        dual.q, dual.b[:count] = program.b + self._response @ program.q, -program.q[self._flat]
        if (found := self._condensed.solve(dual, new_matrices=False)) is None:
            return None
        x = -self._inverse * program.q - self._pull @ found[0]
        x[self._flat] = -found[1][:count]
        return x, found[0]
