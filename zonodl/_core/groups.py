"""Sorting rows into numbered groups."""

import numpy as np

from .arrays import IntArray


def group_rows(groups: IntArray, size: int) -> list[IntArray]:
    """Return the rows that belong to each of ``size`` groups, in their order."""
    order = np.argsort(groups.astype(np.min_scalar_type(size)), kind="stable")
    ends = np.bincount(groups, minlength=size).cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]
