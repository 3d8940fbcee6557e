"""A numeric convex set, scaled and moved by CVXPY expressions."""

from typing import Any

import cvxpy as cp
import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl.sets import ConstrainedZonotope, ConvexSet, Ellipsoid, ImageSum, Polytope, Zonotope

from ._expression import (
    SetExpression,
    each_row,
    flat_image,
    flat_sum,
    impossible,
    map_rows,
    nonnegative,
    outer,
    value_of,
)


def member_of_multiple(points: cp.Expression, S: ConvexSet, factors: Any) -> list[cp.Constraint]:
    """Constrain each point to ``factor * S``, with one non-negative factor for each point.

    The constraints are jointly convex in the points and the factors.
    """

    def times(vector: FloatArray) -> Any:
        return factors * vector if points.ndim == 1 else outer(factors, vector)

    if isinstance(S, ImageSum):  # a variable for each point's share of each term
        total, constraints = times(S.center), []
        for maps, W in S.parts:
            shares = cp.Variable((points.size // S.dim * len(maps), W.dim))
            constraints += member_of_multiple(shares, W, times(np.ones(len(maps))).flatten(order="C"))
            total = total + map_rows(
                np.hstack(list(maps)), shares.reshape((*points.shape[:-1], -1), order="C")
            )
        return [points == total, *constraints]
    if isinstance(S, Ellipsoid):
        root = S.factor
        weights = cp.Variable((*points.shape[:-1], root.shape[1]))
        return [
            points == times(S.center) + map_rows(root, weights),
            cp.norm(weights, 2, axis=points.ndim - 1) <= factors,
        ]
    if isinstance(S, Zonotope | ConstrainedZonotope) and S.generators.size:
        weights = cp.Variable((*points.shape[:-1], S.generators.shape[1]))
        limit = times(np.ones(S.generators.shape[1]))
        constraints = [
            points == times(S.center) + map_rows(S.generators, weights),
            weights <= limit,
            -limit <= weights,
        ]
        if isinstance(S, ConstrainedZonotope) and S.b.size:
            constraints.append(map_rows(S.A, weights) == times(S.b))
        return constraints
    if (
        isinstance(S, Polytope) and S.dim > 3 and (hull := S._points) is not None
    ):  # it may have far more facets
        weights, middle = cp.Variable((*points.shape[:-1], len(hull)), nonneg=True), hull.mean(axis=0)
        return [
            points == times(middle) + map_rows((hull - middle).T, weights),
            cp.sum(weights, axis=points.ndim - 1) == factors,
        ]
    polytope = S.to_polytope()
    return [map_rows(polytope.A, points) <= times(polytope.b)] if polytope.b.size else []


class ScaledSet(SetExpression):
    """The set ``offset + factor * base``, which ``base * factor + offset`` builds. The factor is non-negative."""

    def __init__(
        self, base: ConvexSet, factor: cp.Expression | None = None, offset: cp.Expression | None = None
    ) -> None:
        self.base = base
        self.factor = cp.Constant(1.0) if factor is None else factor
        self.offset = cp.Constant(np.zeros(base.dim)) if offset is None else offset

    @property
    def dim(self) -> int:
        return self.base.dim

    @property
    def value(self) -> ConvexSet | None:
        if self.factor.value is None or self.offset.value is None:
            return None
        moved: ConvexSet = max(float(value_of(self.factor)), 0.0) * self.base + self.offset.value
        return moved

    def _support(self, directions: FloatArray) -> tuple[cp.Expression, list[cp.Constraint]]:
        reach = np.asarray(self.base.support(directions))
        conditions = nonnegative(self.factor) + (impossible() if np.isposinf(reach).any() else [])
        if np.isneginf(reach).any():
            raise ValueError("An empty set cannot be moved or scaled into another.")
        return directions @ self.offset + self.factor * np.where(np.isfinite(reach), reach, 0), conditions

    def _member(self, points: cp.Expression) -> list[cp.Constraint]:
        factors = self.factor * np.ones(points.shape[:-1])
        centred = points - each_row(self.offset, points)
        return member_of_multiple(centred, self.base, factors) + nonnegative(self.factor)

    def _translate(self, offset: cp.Expression) -> "ScaledSet":
        return ScaledSet(self.base, self.factor, flat_sum(self.offset, offset))

    def _map(self, M: FloatArray) -> "ScaledSet":
        return ScaledSet(M @ self.base, self.factor, flat_image(M, self.offset))

    def _scale(self, factor: cp.Expression) -> "ScaledSet":
        return ScaledSet(self.base, factor * self.factor, factor * self.offset)
