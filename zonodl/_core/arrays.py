"""Validation of the arrays, numbers and seeds that users pass in."""

from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import LimitError

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.int64]
BoolArray: TypeAlias = NDArray[np.bool_]
RandomStateLike: TypeAlias = int | np.random.RandomState | np.random.Generator | None


def as_floats(values: ArrayLike, name: str, *, allow_infinite: bool = False) -> FloatArray:
    """Return a C-ordered float64 copy, refusing NaN and anything that is not real numbers."""
    try:
        given = np.asarray(values)
        # Fractions, huge integers and pandas' nullable columns arrive as objects.
        holds_numbers = given.dtype == object and all(isinstance(entry, Real) for entry in given.flat)
        array = given.astype(np.float64, order="C", casting="unsafe" if holds_numbers else "same_kind")
    except (OverflowError, TypeError, ValueError):
        raise ValueError(f"{name} must be a rectangular array of real numbers; got {values!r:.80}.") from None
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and np.any(values.mask):
        raise ValueError(f"{name} has masked entries; fill them or leave them out.")
    bad = np.isnan(array) if allow_infinite else ~np.isfinite(array)
    if bad.any():
        where = np.argwhere(np.atleast_1d(bad))[0].tolist()
        kind = "NaN" if np.isnan(array[bad][0]) else "an infinite value"
        raise ValueError(f"{name} holds {kind} at index {where}.")
    return array


def as_vector(
    values: ArrayLike, name: str, size: int | None = None, *, allow_infinite: bool = False
) -> FloatArray:
    """Return a 1-D array. A scalar, a single row and a single column all count as vectors."""
    array = as_floats(values, name, allow_infinite=allow_infinite)
    if sum(length != 1 for length in array.shape) > 1:
        raise ValueError(f"{name} has shape {array.shape}; give a vector.")
    if size is not None and array.size != size:
        raise ValueError(f"{name} has {array.size} entries; give {size}.")
    return array.reshape(-1)


def as_matrix(
    values: ArrayLike, name: str, rows: int | None = None, columns: int | None = None
) -> FloatArray:
    """Return a finite 2-D array with the given numbers of rows and columns."""
    array = as_floats(values, name)
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; give a 2-D array.")
    for axis, wanted, word in ((0, rows, "rows"), (1, columns, "columns")):
        if wanted is not None and array.shape[axis] != wanted:
            raise ValueError(f"{name} has shape {array.shape}; the number of {word} must be {wanted}.")
    return array


def as_count(value: object, name: str, minimum: int = 1, *, limit: int | None = None) -> int:
    """Return an integer of at least ``minimum``, and at most ``limit``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} is {value!r}; give an integer of at least {minimum}.")
    if limit is not None and int(value) > limit:
        raise LimitError(f"{name} is {value}, past the limit of {limit:,}.")
    return int(value)


def as_number(
    value: object, name: str, *, positive: bool = False, below: float = np.inf, at_most: float = np.inf
) -> float:
    """Return a finite number that is not negative, within any further bounds."""
    given = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    number = float(given) if isinstance(given, Real) and not isinstance(given, bool) else np.nan
    if 0 <= number < below and number <= at_most and (number or not positive):
        return number
    kind = "positive number" if positive else "number of at least 0"
    ceiling = f", below {below:g}" if below < np.inf else f", at most {at_most:g}" if at_most < np.inf else ""
    raise ValueError(f"{name} is {value!r:.80}; give a finite {kind}{ceiling}.")


def as_generator(random_state: RandomStateLike) -> np.random.Generator:
    """Return a generator that leaves NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    return np.random.default_rng(random_state)
