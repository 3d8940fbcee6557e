"""Operations on any convex set, written once on its support function."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import SolverError
from zonodl._core.tolerances import FLATNESS, ROUNDING

from ._arguments import as_rows
from ._base import BaseSet
from ._hull import Method, survey

if TYPE_CHECKING:
    from ._constrained import ConstrainedZonotope
    from ._frame import Frame
    from ._polytope import Polytope


class Ball(NamedTuple):
    """A Euclidean ball."""

    center: FloatArray
    radius: float


class ConvexSet(BaseSet):
    """A closed convex set. See :class:`BaseSet` for the operators."""

    @abstractmethod
    def to_polytope(self) -> Polytope:
        """Return the same set as inequalities. Raises LimitError if there would be too many."""

    def to_constrained(self) -> ConstrainedZonotope:
        """Return a bounded polyhedral set as a constrained zonotope. No faces have to be listed for that."""
        return self.to_polytope().to_constrained()

    @property
    def is_curved(self) -> bool:
        """Whether the set is no polyhedron, as a disc is not."""
        return False

    @cached_property
    def _frame(self) -> Frame:
        """Coordinates on the affine hull of a bounded set that is not empty."""
        return survey(lambda directions: self._maximize(directions)[1], self._noise)[1]

    def _local_bounds(self) -> tuple[FloatArray, FloatArray]:
        """Return the bounds of the set in its frame, which make a snug parallelotope."""
        frame = self._frame
        points = frame.to_local(self._maximize(np.vstack([-frame.inverse, frame.inverse]))[1])
        return points[: frame.rank].diagonal(), points[frame.rank :].diagonal()

    def _inscribed(self) -> Polytope:
        """Return the hull of support points from all around, which in few dimensions is close to the set."""
        inverse = self._frame.inverse
        count = 1000 if len(inverse) <= 4 else 100
        return self.inner_polytope(np.random.default_rng(0).normal(size=(count, len(inverse))) @ inverse)

    @cached_property
    def _noise(self) -> FloatArray:
        """How far the support points of a bounded set that is not empty may be off along each axis."""
        frame = self._frame
        noise: FloatArray = 2 * ROUNDING * np.abs(frame.origin) + FLATNESS * frame.extent
        return noise

    def affine_dim(self) -> int:
        """Return the dimension of the affine hull: 0 for a point, and -1 for the empty set."""
        return -1 if self.is_empty() else self._frame.rank

    def volume(self) -> float:
        """Return the exact volume in ``dim`` dimensions: 0 if flat or empty, otherwise inf if unbounded."""
        return self.to_polytope().volume()

    def vertices(self, *, method: Method = "qhull") -> FloatArray:
        """Return the vertices as rows, counter-clockwise in the plane. See :meth:`Polytope.vertices`."""
        return self.to_polytope().vertices(method=method)

    def rays(self) -> FloatArray:
        """Return the extreme directions in which the set is unbounded, as unit rows."""
        return np.zeros((0, self.dim)) if self.is_bounded() else self.to_polytope().rays()

    def chebyshev_ball(self) -> Ball:
        """Return the largest Euclidean ball inside the set.

        A flat set gives radius 0 and a point of its relative interior. If the set holds balls of every
        size, the radius is inf and the centre is some interior point.
        """
        return self.to_polytope().chebyshev_ball()

    def outer_polytope(self, directions: ArrayLike) -> Polytope:
        """Return the smallest polytope around the set that has the given rows as normals."""
        from ._polytope import Polytope

        rows, _ = as_rows(directions, "directions", self.dim)
        return Polytope(rows, self._support(rows))

    def inner_polytope(self, directions: ArrayLike) -> Polytope:
        """Return a polytope inside the set: the hull of its support points in the given directions."""
        from ._polytope import Polytope

        values, points = self._maximize(as_rows(directions, "directions", self.dim)[0])
        finite = np.isfinite(values)
        return Polytope.from_vertices(points[finite], rays=points[values == np.inf] if finite.any() else None)

    def _preimage(self, matrix: FloatArray, offset: FloatArray) -> Any:
        return self.to_polytope()._preimage(matrix, offset)

    def _sample(self, count: int, rng: np.random.Generator) -> FloatArray:
        from ._sampling import sample

        return sample(self, count, rng)

    def _closest(self, points: FloatArray) -> FloatArray:
        return self._approach(points)

    def _approach(self, points: FloatArray, margins: FloatArray | None = None) -> FloatArray:
        """Project on to a bounded set by Wolfe's method, which on a polytope ends at the exact answer.

        Each point keeps a few support points, moves to the nearest point of their hull, and asks the set
        for one more in the direction that is left. Given ``margins`` along each axis, a point stops once it
        is clearly within them of the set, or clearly not.
        """
        from scipy.optimize import nnls

        closest = self._maximize(points - self._frame.origin)[1]
        rounding = ROUNDING * (np.abs(self._frame.origin) + self._frame.extent) / 4
        corrals = [point[None].copy() for point in closest]
        moving, target = np.arange(len(points)), np.eye(self.dim + 1)[-1]
        for _ in range(1000 + 50 * self.dim):
            gaps = points[moving] - closest[moving]
            # Rounding turns a short gap, which is square to its corral's edges, enough to hide the next point.
            for place in np.flatnonzero(np.abs(gaps).max(axis=1) < 1e-5 * self._frame.extent.max()).tolist():
                edges = (corrals[moving[place]][1:] - corrals[moving[place]][0]).T
                gaps[place] -= edges @ np.linalg.lstsq(edges, gaps[place])[0]
            found, sizes = self._maximize(gaps)[1], np.abs(gaps)
            steps = found - closest[moving]
            gains = np.vecdot(gaps, steps)
            open_ = (gains > np.vecdot(sizes, 1e-14 * np.abs(steps) + rounding)) & (sizes > rounding).any(
                axis=1
            )
            if margins is not None:
                open_ &= (sizes > margins).any(axis=1) & (np.vecdot(sizes, sizes - margins) <= gains)
            improved, scales = np.zeros(len(moving), bool), sizes.max(axis=1)
            for place in np.flatnonzero(open_).tolist():
                i, gap = moving[place], gaps[place]
                corral = np.concatenate([corrals[i], found[place, None]])
                system = np.ones((self.dim + 1, len(corral)))
                system[:-1] = (corral - points[i]).T / scales[place]
                weights = nnls(system, target, maxiter=100 * len(corral))[0]
                move = weights / weights.sum() @ (corral - closest[i])
                if weights[-1] > 0 and move @ (2 * gap - move) > 0:
                    corrals[i], improved[place] = corral[weights > 0], True
                    closest[i] += move
            moving = moving[improved]
            if not moving.size:
                return closest
        raise SolverError("The search for the closest point did not converge.")
