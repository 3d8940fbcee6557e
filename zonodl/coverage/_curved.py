"""Polytopes that stand in for curved sets: inside one that is covered, and around one that is avoided."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import shapely

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import LimitError
from zonodl.sets import ConvexSet, Ellipsoid, ImageSum

MAX_CURVED_DIM = 4
_CORNERS = 256  # of a region that is one ellipsoid
_FEW = 48  # corners of a part of a Union, and facets of an obstacle: each is a piece of work in every round
_MEASURED_CORNERS = 2048


def is_curved(part: object) -> bool:
    """Say whether a part is an ellipsoid, or a sum with one, that no polytope equals."""
    return isinstance(part, ConvexSet) and part.is_curved


def inscribed(part: Any, *, alone: bool) -> Any:
    """Return a polytope inside a solid curved set, and anything else as it is."""
    if not is_curved(part):
        return part
    return part.inner_polytope(_normals(part, _CORNERS if alone or part.dim == 2 else _FEW))


def circumscribed(part: Any) -> Any:
    """Return a polytope around a solid curved set, and anything else as it is."""
    if not is_curved(part):
        return part
    normals = _normals(part, _FEW)
    if isinstance(part, ImageSum) and (straight := [term for term in part.parts if not term[1].is_curved]):
        normals = np.vstack([normals, ImageSum(part.center, straight).to_polytope().A])  # its flat sides
    return part.outer_polytope(normals)


def measured_polygon(part: ConvexSet) -> Any:
    """Return a polygon of an ellipse's area, or within a few millionths of another curved set's."""
    corners, angle = part.support_point(_normals(part, _MEASURED_CORNERS)), 2 * np.pi / _MEASURED_CORNERS
    middle = corners.mean(axis=0)
    return shapely.LineString(middle + (corners - middle) * np.sqrt(angle / np.sin(angle))).convex_hull


def _normals(part: ConvexSet, count: int) -> FloatArray:
    """Return directions that are evenly spread where the part is round."""
    inverse = np.linalg.inv(part.factor) if isinstance(part, Ellipsoid) else part._frame.inverse
    return np.asarray(_sphere(part.dim, count) @ inverse)


@cache
def _sphere(dim: int, count: int) -> FloatArray:
    """Spread unit vectors evenly: the axes first, then opposite pairs as far as possible from the others."""
    if dim > MAX_CURVED_DIM:
        raise LimitError(
            f"A curved set has {dim} dimensions, past the limit of {MAX_CURVED_DIM} for a cover. Give its "
            "inner_polytope(directions) as a region, or its outer_polytope(directions) as an obstacle."
        )
    if dim == 2:
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
        return np.column_stack([np.cos(angles), np.sin(angles)])
    pool = np.random.default_rng(0).normal(size=(40 * count, dim))
    pool /= np.linalg.norm(pool, axis=1, keepdims=True)
    chosen, nearness = list(np.eye(dim)), np.abs(pool).max(axis=1)
    while len(chosen) < count // 2:
        chosen.append(pool[nearness.argmin()])
        nearness = np.maximum(nearness, np.abs(pool @ chosen[-1]))
    return np.vstack([chosen, np.negative(chosen)])
