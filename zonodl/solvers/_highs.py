"""Handing a mixed-integer linear program to HiGHS."""

from typing import Any

import numpy as np

from zonodl._core.arrays import BoolArray, FloatArray


def load_into_highs(
    highs: Any,
    c: FloatArray,
    A: Any,
    b: FloatArray,
    n_equalities: int,
    boolean: BoolArray,
    integer: BoolArray,
) -> bool:
    """Give an empty model the costs and the sparse rows ``A x <= b``, of which the first are equalities.

    Return whether HiGHS takes the data, which it does not with a coefficient of 1e15 or more.
    """
    import highspy

    n, rows, whole = len(c), A.tocsr(), np.flatnonzero(boolean | integer)
    floors = np.where(np.arange(len(b)) < n_equalities, b, -np.inf)
    return highspy.HighsStatus.kError not in (
        highs.addVars(n, np.where(boolean, 0, -np.inf), np.where(boolean, 1, np.inf)),
        highs.changeColsCost(n, np.arange(n), c),
        highs.changeColsIntegrality(len(whole), whole, np.ones(len(whole), np.uint8)),
        highs.addRows(len(b), floors, b, rows.nnz, rows.indptr[:-1], rows.indices, rows.data),
    )
