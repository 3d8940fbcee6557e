"""Squares inside constraints, which no scaling of rows and columns can put in other units.

CVXPY writes ``|w|^2 <= t`` as the cone ``|(1 - t, 2w)| <= 1 + t``, where a small t is lost beside the one and a
large t swamps it. Dividing the one by any factor and multiplying t by it keeps the cone as it is.
"""

from typing import Any

import numpy as np
from scipy import sparse

from zonodl._core.arrays import FloatArray

from ._scaling import largest_by

_LEVEL = 30  # a cone whose two sides are within this ratio is left alone


class Squares:
    """The cones ``|w|^2 <= u v`` of some data, where u is a constant. Each is given a size for w, as a share of u."""

    def __init__(self, data: dict[str, Any]) -> None:
        dims, self.data, self.b = data["dims"], data, data["b"]
        self.starts = dims.zero + dims.nonneg + np.cumsum([0, *dims.soc])
        heads = self.starts[:-1][np.diff(self.starts) > 2]
        self.heads = heads = heads[self.b[heads] > 0]
        if heads.size:
            A = self.A = sparse.csr_array(data["A"])
            adds, subtracts = (abs(A[heads] + sign * A[heads + 1]).sum(axis=1) == 0 for sign in (1, -1))
            signs = adds.astype(float) - subtracts
            u = self.b[heads] + signs * self.b[heads + 1]
            chosen = (signs != 0) & (u > 0)
            self.heads, self.signs, self.u = heads[chosen], signs[chosen], u[chosen]

    def likely_sizes(self, guess: float = 1.0) -> FloatArray:
        """Return the guess, brought within the range of the distances to the walls."""
        if not self.heads.size:
            return np.ones(0)
        A, is_wall = sparse.coo_array(abs(self.A)), np.ones(len(self.b), dtype=bool)
        is_wall[self.heads] = is_wall[self.heads + 1] = False
        with np.errstate(divide="ignore", invalid="ignore"):
            lengths = np.abs(self.b) / largest_by(A.row, A.data, len(self.b))
        is_square = abs(self.A[self.heads]).sum(axis=0) > 0
        lengths = np.where(A @ is_square > 0, np.sqrt(lengths), lengths)
        is_wall &= np.isfinite(lengths) & (lengths > 1e-100)
        if not is_wall.any():
            return np.ones(len(self.heads))
        sizes = np.full(len(self.heads), np.clip(guess, lengths[is_wall].min(), lengths[is_wall].max()))
        # A wall that holds nothing but squares caps them.
        caps = np.flatnonzero(is_wall & (A @ ~is_square == 0))
        pairs = sparse.coo_array(abs(self.A[self.heads]) @ abs(self.A[caps]).T)
        np.minimum.at(sizes, pairs.row, lengths[caps][pairs.col])
        return np.where(np.abs(np.log(sizes)) < np.log(_LEVEL), 1.0, sizes)

    def measure(self, x: FloatArray) -> tuple[FloatArray, float]:
        """Return the sizes at a point, and the largest violation relative to the terms of w."""
        if not self.heads.size:
            return np.ones(0), 0.0

        def lengths(rows: FloatArray) -> FloatArray:
            rows[self.heads] = rows[self.heads + 1] = 0
            squares = np.add.reduceat(rows[: self.starts[-1]] ** 2, self.starts[:-1])
            return np.asarray(np.sqrt(squares[np.searchsorted(self.starts, self.heads)]))

        v = self.b[self.heads] - self.signs * self.b[self.heads + 1] - 2 * (self.A[self.heads] @ x)
        w, terms = lengths(self.b - self.A @ x), lengths(np.abs(self.b) + abs(self.A) @ np.abs(x)) + 1e-100
        excess = w - np.sqrt(self.u * np.maximum(v, 0))
        return np.maximum(w, 1e-6 * terms) / self.u, float((excess / terms).max())

    def levelled(self, sizes: FloatArray) -> tuple[dict[str, Any], Any]:
        """Return the data with each u brought to its size, and the function that takes its ``(x, z)`` back."""
        if (sizes == 1).all():
            return self.data, lambda x, z: (x, z)
        first, second, m = self.heads, self.heads + 1, len(self.b)
        diagonal, factors = np.ones(m), np.ones(m)
        diagonal[second], factors[first], factors[second] = -self.signs, sizes / 2, 1 / sizes / 2
        places = (np.r_[first, second], np.r_[second, first])
        # The turn gives (u, v) exactly, which one product with the whole map would round away.
        turn = sparse.diags_array(diagonal) + sparse.csr_array(
            (np.r_[self.signs, np.ones(len(first))], places), shape=(m, m)
        )
        back = turn.T @ sparse.diags_array(factors)
        # The variables of v are squares, so their unit is the others' times the size.
        v = sparse.coo_array(self.A[first])
        units = largest_by(v.col, sizes[v.row], v.shape[1])
        units[[*self.data.get("boolean", ()), *self.data.get("integer", ())]] = 1
        scale = sparse.diags_array(np.where(units > 0, units, 1))
        # A bound on them keeps its height, so that it passes neither for rounding error nor for infinity.
        A, linear = sparse.coo_array(abs(self.A[: self.starts[0]])), np.ones(m)
        before, after = (
            largest_by(A.row, A.data * each[A.col], m) for each in (np.ones(len(units)), scale.diagonal())
        )
        back = sparse.diags_array(np.divide(before, after, out=linear, where=after > 0)) @ back
        data = {"A": back @ (turn @ self.A) @ scale, "b": back @ (turn @ self.b), "c": scale @ self.data["c"]}
        if "P" in self.data:
            data["P"] = scale @ self.data["P"] @ scale
        return self.data | data, lambda x, z: (scale @ x, turn.T @ (back.T @ z))


def are_alike(sizes: Any, others: Any) -> bool:
    """Say whether two choices of sizes would serve equally well."""
    return bool(np.all(np.abs(np.log(sizes / others)) < np.log(_LEVEL)))
