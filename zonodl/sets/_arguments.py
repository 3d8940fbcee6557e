"""Checks on the arguments that sets take."""

from collections.abc import Sequence
from numbers import Number
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zonodl._core.arrays import FloatArray, as_floats, as_vector

Blur: TypeAlias = FloatArray | float  # how far computed points may be off along each axis
MAX_DIM = 10_000  # where a dimension is merely named, or a box becomes a square matrix


def frozen(array: FloatArray) -> FloatArray:
    array.flags.writeable = False
    return array


def is_symbolic(value: object) -> bool:
    if isinstance(value, list | tuple):
        return len(value) < 100 and any(map(is_symbolic, value))
    return hasattr(value, "is_dcp")  # this package must not import CVXPY


def is_numeric(value: object) -> bool:
    """Tell whether an operand is meant as numbers. Other types get their turn at the operator."""
    arraylike = (
        isinstance(value, Number | list | tuple) or hasattr(value, "__array__") or hasattr(value, "toarray")
    )
    return arraylike and not is_symbolic(value)


def as_rows(values: ArrayLike, name: str, dim: int) -> tuple[FloatArray, bool]:
    """Return points or directions as rows, and whether a single one was given."""
    if is_symbolic(values):
        raise TypeError(
            f"{name} is a CVXPY expression, and sets answer questions about numbers. "
            "For a constraint use zd.member(x, S); after solving, pass x.value."
        )
    if hasattr(values, "support"):
        raise TypeError(f"{name} is a set; to test inclusion write S <= T.")
    array = as_floats(values, name)
    if array.ndim == 2 and array.shape[1] == dim:
        return array, False
    if array.size == dim and array.shape in ((), (dim,), (dim, 1)):
        return array.reshape(1, dim), True
    if array.ndim == 1 and (dim == 1 or array.size == 0):
        return array.reshape(-1, dim), False
    raise ValueError(
        f"{name} has shape {array.shape}; give ({dim},) for one, or (count, {dim}) with one per row."
    )


def as_axes(dims: int | Sequence[int], dim: int) -> list[int]:
    """Return distinct coordinate indices."""
    axes = np.atleast_1d(dims)
    if (
        axes.ndim != 1
        or not axes.size
        or axes.dtype.kind not in "iu"
        or not (-dim <= axes.min() <= axes.max() < dim)
    ):
        raise ValueError(f"dims is {dims!r}; give indices from 0 to {dim - 1}.")
    if len(set(axes % dim)) < len(axes):
        raise ValueError(f"dims is {dims!r}; give each coordinate once.")
    return [int(axis) % dim for axis in axes]


def as_center(values: ArrayLike) -> FloatArray:
    center = as_vector(values, "center")
    if not center.size:
        raise ValueError("center is empty; a set needs at least one dimension.")
    return frozen(center)


def as_generators(values: ArrayLike, dim: int) -> FloatArray:
    """Return generators as columns. A plain vector is one generator, or a row of them on the line."""
    array = as_floats(values, "generators")
    if array.size == 0:
        return frozen(np.zeros((dim, 0)))
    if array.ndim < 2 and (dim == 1 or array.size == dim):
        return frozen(array.reshape(dim, -1))
    if array.ndim != 2 or len(array) != dim:
        raise ValueError(
            f"generators has shape {array.shape}; give one column per generator, with {dim} rows like center."
        )
    return frozen(array)


def as_system(A: ArrayLike, b: ArrayLike, *, allow_infinite: bool = False) -> tuple[FloatArray, FloatArray]:
    """Return a matrix and one offset per row. A plain vector is a single row, or a column on the line."""
    offsets, matrix = as_vector(b, "b", allow_infinite=allow_infinite), as_floats(A, "A")
    if matrix.ndim < 2 and offsets.size and offsets.size in (1, matrix.size):
        matrix = matrix.reshape(offsets.size, -1)
    if matrix.ndim != 2:
        raise ValueError(f"A has shape {matrix.shape}; give a 2-D array.")
    if len(matrix) != offsets.size:
        raise ValueError(
            f"A has shape {matrix.shape} and b has {offsets.size} entries; give one per row of A."
        )
    return matrix, offsets
