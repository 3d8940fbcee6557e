"""Coordinates on the affine hull of points or generators, in which they are about unit size."""

from dataclasses import dataclass

import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl._core.tolerances import FLATNESS, ROUNDING, STRAY, row_norms


@dataclass(frozen=True)
class Frame:
    """The map ``x = origin + basis @ y``, with ``y = inverse @ (x - origin)``.

    ``normals @ (x - origin)`` is zero on the hull. ``extent`` is the data's half-width along each axis,
    and ``noise`` its rounding error.
    """

    origin: FloatArray
    basis: FloatArray
    inverse: FloatArray
    normals: FloatArray
    extent: FloatArray
    noise: FloatArray

    @property
    def rank(self) -> int:
        return len(self.inverse)

    @property
    def blur(self) -> float:
        """The rounding error of local coordinates."""
        return float((np.abs(self.inverse) @ self.noise).max(initial=0.0))

    def to_local(self, points: FloatArray) -> FloatArray:
        return (points - self.origin) @ self.inverse.T

    def to_world(self, points: FloatArray) -> FloatArray:
        return place(self.origin, self.basis, points)

    def left_inverse(self, columns: FloatArray) -> FloatArray:
        """Return a left inverse of the independent columns that the frame was fitted to."""
        return np.linalg.solve(self.inverse @ columns, self.inverse).astype(np.float64)

    def world_normals(self, normals: FloatArray) -> FloatArray:
        """Turn local normals into unit normals in the original space, and add both sides of the hull."""
        A = normals @ self.inverse
        weights = np.abs(A) * self.extent
        A[weights <= min(max(self.blur / 4, ROUNDING), 1e-9) * weights.max(axis=1, keepdims=True)] = 0.0
        A = np.vstack([A, self.normals, -self.normals])
        return A / row_norms(A)[:, None] + 0.0


def place(origin: FloatArray, basis: FloatArray, points: FloatArray) -> FloatArray:
    """Return ``origin + points @ basis.T``, with exact zeros where only rounding error is left."""
    placed: FloatArray = origin + points @ basis.T
    sizes = np.abs(points.T, order="C").max(axis=0, initial=0.0)[:, None] * np.abs(basis).sum(axis=1)
    placed[np.abs(placed) <= STRAY * (np.abs(origin) + sizes)] = 0.0
    return placed


def volume_factor(basis: FloatArray) -> float:
    """Return ``log |det basis|``, accurately however the rows are scaled."""
    norms = row_norms(basis)
    return float(np.linalg.slogdet(basis / norms[:, None])[1] + np.log(norms).sum())


def thickness(normals: FloatArray, extent: FloatArray, tol: float) -> FloatArray:
    """Return how far a point may be off a flat set, along normals of its hull, and count as on it."""
    allowed: FloatArray = np.abs(normals) @ ((tol + FLATNESS) * extent + stray(extent))
    return allowed


def stray(extent: FloatArray) -> FloatArray:
    """Return the rounding error that may stray into each fixed coordinate, which has no size of its own."""
    size = max(extent[extent > 0].min(), min(extent.max(), 1.0)) if extent.any() else 0.0
    return np.where(extent > 0, 0.0, STRAY * size)


def span_frame(origin: FloatArray, vectors: FloatArray, extent: FloatArray, noise: FloatArray) -> Frame:
    """Fit a frame to the span of the rows of ``vectors``, whose entries are uncertain by ``noise``.

    Each axis is measured in units of its own uncertainty, so the rank does not depend on the axes' units.
    """
    n = len(origin)
    unit = FLATNESS * extent + noise
    live = extent > unit
    scaled = vectors[:, live] / unit[live]
    axes = np.linalg.svd(scaled, full_matrices=len(scaled) < live.sum())[2]
    widths = np.abs(axes @ scaled.T).max(axis=1, initial=0.0)
    wide = widths > np.abs(axes).sum(axis=1)
    if wide.all() and widths.size and widths.min() > 0.1 * widths.max():
        axes, widths = np.eye(len(axes)), np.abs(scaled).max(axis=0)  # no need to rotate, so zeros stay exact
    if len(widths) == n and wide.all():
        basis, inverse = axes.T * widths * unit[:, None], axes / widths[:, None] / unit
        return Frame(origin, basis, inverse, np.zeros((0, n)), extent, noise + ROUNDING * extent)
    thin = np.where(np.abs(axes[~wide]) * extent[live] <= ROUNDING / FLATNESS * unit[live], 0, axes[~wide])
    embed = np.eye(n)[live]
    basis = embed.T @ (axes[wide].T * widths[wide] * unit[live, None])
    inverse = (axes[wide] / widths[wide, None] / unit[live]) @ embed
    normals = np.vstack([(thin / unit[live]) @ embed, np.eye(n)[~live]])
    return Frame(origin, basis, inverse, normals, extent, noise + ROUNDING * extent)


def point_frame(points: FloatArray, noise: FloatArray | float = 0.0) -> Frame:
    """Fit a frame to points, with its origin at their mean."""
    columns = np.ascontiguousarray(points.T)  # reductions along rows are several times faster
    origin = points[0] + (columns - columns[:, :1]).sum(axis=1) / len(points)
    vectors = columns - origin[:, None]
    return span_frame(origin, vectors.T, np.abs(vectors).max(axis=1), noise + ROUNDING * np.abs(origin))


def generator_frame(center: FloatArray, generators: FloatArray) -> Frame:
    """Fit a frame to generator columns, which are as exact far from the origin as near it."""
    return span_frame(center, generators.T, np.abs(generators).sum(axis=1), np.zeros(len(center)))
