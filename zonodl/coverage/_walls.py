"""The half-spaces that hold each zonotope in place during one round.

A convex region is its own facets. Each obstacle adds a plane between itself and the zonotope, and
packing adds one between each pair of zonotopes. The planes are chosen afresh in every round, so a
zonotope slides past corners and spans any number of the region's convex pieces.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.jit import kernel

from ._facets import facets
from ._layout import Layout

# A plane that leaves room to double in size is kept without looking for a better one.
_AMPLE = 2.0
_WAITING = 1e300  # in place of the room that an obstacle leaves, until it has a plane


@dataclass(frozen=True)
class Terrain:
    """A polytope ``A x <= b`` with unit rows, and the convex obstacles in it, stored end to end."""

    A: FloatArray
    b: FloatArray
    extent: float  # no coordinate in the polytope is larger
    corners: FloatArray
    faces: FloatArray  # the obstacles' unit normals
    starts: IntArray  # row j says where obstacle j starts in corners and in faces

    @classmethod
    def build(
        cls,
        A: FloatArray,
        b: FloatArray,
        extent: float,
        obstacles: Sequence[tuple[FloatArray, FloatArray]] = (),
    ) -> Terrain:
        """Pack obstacles that are given as pairs of corners and normals."""
        corners, faces = (np.vstack([A[:0], *(each[part] for each in obstacles)]) for part in (0, 1))
        starts = np.cumsum([(0, 0), *((len(each[0]), len(each[1])) for each in obstacles)], axis=0)
        faces = faces / np.linalg.norm(faces, axis=1, keepdims=True)
        return cls(A, b, extent, np.ascontiguousarray(corners), np.ascontiguousarray(faces), starts)

    @property
    def n_obstacles(self) -> int:
        return len(self.starts) - 1


class Walls:
    """Rows ``h_k(a) + h_l(-a) <= b`` on the support functions of the owners k and l, which may be absent.

    The region's facets come first, then the obstacles' planes, then the pairs'. A row keeps its place
    from round to round, and is switched off by an infinite offset. The first ``fixed`` zonotopes stay
    as they are. With ``rivals`` the others are alternatives, which need not avoid each other.
    """

    def __init__(
        self, terrain: Terrain, count: int, *, apart: bool, fixed: int = 0, rivals: bool = False
    ) -> None:
        self.terrain, self.fixed = terrain, fixed
        movers = np.arange(self.fixed, count)
        first, second = np.triu_indices(count, 1) if apart else (movers[:0], movers[:0])
        paired = (second >= fixed) & (first < (fixed if rivals else count))
        single = np.concatenate([np.repeat(movers, len(terrain.b)), np.repeat(movers, terrain.n_obstacles)])
        self.owners = np.column_stack(
            [
                np.concatenate([single, second[paired]]),
                np.concatenate([np.full(len(single), -1), first[paired]]),
            ]
        )
        self.obstacle_rows = slice(len(movers) * len(terrain.b), len(single))
        self.pair_rows = slice(len(single), len(self.owners))
        self.normals = np.zeros((len(self.owners), terrain.A.shape[1]))
        self.offsets = np.zeros(len(self.owners))
        self.normals[: self.obstacle_rows.start] = np.tile(terrain.A, (len(movers), 1))
        self.offsets[: self.obstacle_rows.start] = np.tile(terrain.b, len(movers))
        self.moving = self.obstacle_rows.start < len(self.owners)

    def update(self, shapes: FloatArray, rng: np.random.Generator) -> None:
        """Choose the planes that leave the zonotopes the most room to grow."""
        if not self.moving:
            return
        own = _own_normals(shapes, rng)
        terrain, movers = self.terrain, slice(self.fixed, None)
        if terrain.n_obstacles:
            normals = self.normals[self.obstacle_rows].reshape(-1, terrain.n_obstacles, shapes.shape[2])
            offsets = self.offsets[self.obstacle_rows].reshape(-1, terrain.n_obstacles)
            obstacles = terrain.corners, terrain.faces, terrain.starts
            _separate(
                shapes[movers], own[movers], *obstacles, normals, offsets, np.empty(terrain.n_obstacles)
            )
        if len(pairs := self.owners[self.pair_rows]):
            normals = self.normals[self.pair_rows]
            near = np.flatnonzero(_pair_room(shapes, pairs, normals[:, None])[:, 0] < _AMPLE)
            candidates = np.concatenate(
                [normals[near, None], own[pairs[near, 0]], own[pairs[near, 1]]], axis=1
            )
            room = _pair_room(shapes, pairs[near], candidates)
            each, best = np.arange(len(near)), np.abs(room).argmax(axis=1)
            normals[near] = candidates[each, best] * np.where(room[each, best] < 0, -1.0, 1.0)[:, None]

    def tilt(self, shapes: FloatArray, forces: FloatArray, moments: FloatArray, angle: float) -> None:
        """Turn planes about the obstacles' corners, so that they give way where the zonotopes press on them.

        A plane that follows a zonotope's facet would otherwise keep that facet from ever turning.
        """
        rows, terrain = self.obstacle_rows, self.terrain
        loads, planes = (forces[rows], moments[rows]), (self.normals[rows], self.offsets[rows])
        work = np.empty((2, shapes.shape[2]))
        _tilt(shapes[self.fixed :], terrain.corners, terrain.starts, *loads, angle, *planes, work)

    def bearings(self, shapes: FloatArray, rows: IntArray) -> FloatArray:
        """Return the generator coordinates, in [-1, 1], of the point where each row touches its zonotope."""
        owners, normals = shapes[self.owners[rows, 0]], self.normals[rows]
        generators, lengths = owners[:, 1:], np.linalg.norm(owners[:, 1:], axis=2)
        heights = np.einsum("rpn,rn->rp", generators, normals)
        flush = np.abs(heights) < 1e-9 * lengths
        coordinates = np.sign(heights) * ~flush
        near = (rows >= self.obstacle_rows.start) & (rows < self.obstacle_rows.stop)
        if shapes.shape[2] == 2 and near.any():  # an edge that rests on a corner is touched at that corner
            ends = self.terrain.corners.reshape(-1, 2, 2)[
                (rows - self.obstacle_rows.start) % self.terrain.n_obstacles
            ]
            corners = ends[np.arange(len(rows)), np.einsum("rvn,rn->rv", ends, normals).argmin(axis=1)]
            rest = corners - owners[:, 0] - np.einsum("rp,rpn->rn", coordinates, generators)
            along = np.einsum("rpn,rn->rp", generators, rest) / lengths**2
            coordinates += along.clip(-1, 1) * (flush & near[:, None])
        return np.asarray(coordinates)

    def cell(self, shapes: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the rows ``A x <= b`` that bound the only zonotope that may move."""
        offsets = self.offsets.copy()
        heights = np.einsum(
            "rjn,rn->rj", shapes[self.owners[self.pair_rows, 1]], self.normals[self.pair_rows]
        )
        offsets[self.pair_rows] = heights[:, 0] - np.abs(heights[:, 1:]).sum(axis=1)
        return self.normals[offsets < np.inf], offsets[offsets < np.inf]

    def room(self, layout: Layout) -> FloatArray:
        """Return the factor by which each zonotope that may move can be scaled about its centre."""
        shapes, (first, second) = layout.shapes, self.owners.T
        heights = np.einsum("rjn,rn->rj", shapes[first], self.normals)
        gaps, widths = self.offsets - heights[:, 0], np.abs(heights[:, 1:]).sum(axis=1)
        heights = np.einsum("rjn,rn->rj", shapes[second[self.pair_rows]], self.normals[self.pair_rows])
        gaps[self.pair_rows] += heights[:, 0]
        other, yields = np.abs(heights[:, 1:]).sum(axis=1), second[self.pair_rows] >= self.fixed
        gaps[self.pair_rows] -= other * ~yields
        widths[self.pair_rows] += other * yields
        ratios, factors = gaps / (widths + 1e-100), np.full(len(shapes), np.inf)
        np.minimum.at(factors, first, ratios)
        np.minimum.at(factors, second[self.pair_rows], ratios[self.pair_rows])
        return factors[self.fixed :]


def _own_normals(shapes: FloatArray, rng: np.random.Generator) -> FloatArray:
    if shapes.shape[2] != 2:
        return facets(shapes, rng).normals
    angles = np.arctan2(shapes[:, 1:, :1], shapes[:, 1:, 1:]) + np.array([0.0, np.pi / 2])
    return np.asarray(np.cos(angles))


def _pair_room(shapes: FloatArray, pairs: IntArray, normals: FloatArray) -> FloatArray:
    """The signed gap between two centres over the two half-widths, along each of the pair's normals."""
    first, second = (normals @ shapes[side].transpose(0, 2, 1) for side in pairs.T)
    widths = (np.abs(first[..., 1:]) + np.abs(second[..., 1:])).sum(axis=2)
    return np.asarray((second[..., 0] - first[..., 0]) / (widths + 1e-100))


@kernel
def _separate(
    shapes: FloatArray,
    own: FloatArray,
    corners: FloatArray,
    faces: FloatArray,
    starts: IntArray,
    normals: FloatArray,
    offsets: FloatArray,
    rooms: FloatArray,
) -> None:
    """Give each obstacle the best of its last plane, its own faces and the zonotope's facets.

    Then, nearest first, switch off the obstacles that lie behind a plane already chosen. Otherwise the
    joint between two obstacles along one wall would stop a zonotope that slides along it. A first pass takes
    only the obstacles that had a plane before, so most of the others are switched off without a look.
    """
    rows, dim, n_obstacles = shapes.shape[1], shapes.shape[2], len(rooms)
    for visit in range(2 * len(shapes)):
        k, first = visit >> 1, visit & 1 == 0
        for o in range(n_obstacles if first else 0):
            rooms[o] = _WAITING
        for o in range(n_obstacles):
            if rooms[o] != _WAITING or (first and offsets[k, o] == np.inf):
                continue
            n_faces = starts[o + 1, 1] - starts[o, 1]
            rooms[o] = -np.inf
            for turn in range(-1, n_faces + own.shape[1]):
                if turn < 0:
                    a = normals[k, o]
                elif turn < n_faces:
                    a = faces[starts[o, 1] + turn]
                else:
                    a = own[k, turn - n_faces]
                middle, width, low, high = 0.0, 0.0, np.inf, -np.inf
                for j in range(rows):
                    height = 0.0
                    for i in range(dim):
                        height += a[i] * shapes[k, j, i]
                    if j == 0:
                        middle = height
                    else:
                        width += abs(height)
                for v in range(starts[o, 0], starts[o + 1, 0]):
                    height = 0.0
                    for i in range(dim):
                        height += a[i] * corners[v, i]
                    low = height if height < low else low
                    high = height if height > high else high
                sign, offset = (1.0, low) if low - middle >= middle - high else (-1.0, -high)
                room = (offset - sign * middle) / (width + 1e-100)
                if room > rooms[o] and width > 0.0:
                    rooms[o], offsets[k, o] = room, offset
                    for i in range(dim):
                        normals[k, o, i] = sign * a[i]
                if turn < 0 and room > _AMPLE:
                    break
        while True:
            nearest, least = -1, _WAITING
            for o in range(n_obstacles):
                if rooms[o] < least:
                    nearest, least = o, rooms[o]
            if nearest < 0:
                break
            rooms[nearest] = np.inf
            for o in range(n_obstacles):
                behind = rooms[o] < np.inf
                for v in range(starts[o, 0], starts[o + 1, 0] if behind else 0):
                    height = 1e-13 - offsets[k, nearest]
                    for i in range(dim):
                        height += normals[k, nearest, i] * corners[v, i]
                    if height < 0.0:
                        behind = False
                        break
                if behind:
                    rooms[o], offsets[k, o] = np.inf, np.inf


@kernel
def _tilt(
    shapes: FloatArray,
    corners: FloatArray,
    starts: IntArray,
    forces: FloatArray,
    moments: FloatArray,
    angle: float,
    normals: FloatArray,
    offsets: FloatArray,
    work: FloatArray,
) -> None:
    rows, dim, n_obstacles = shapes.shape[1], shapes.shape[2], len(starts) - 1
    bearing, turned = work[0], work[1]
    for row in range(len(offsets)):
        if forces[row] == 0.0 or offsets[row] == np.inf:
            continue
        k, o = row // n_obstacles, row % n_obstacles
        size, gap, slack = 0.0, offsets[row], offsets[row]
        for i in range(dim):  # the multipliers say where on the zonotope the force acts
            bearing[i] = 0.0
            for j in range(rows):
                bearing[i] += shapes[k, j, i] * moments[row, 0, j] / forces[row]
                size += shapes[k, j, i] * shapes[k, j, i] if j else 0.0
            gap -= normals[row, i] * shapes[k, 0, i]
            slack -= normals[row, i] * bearing[i]
        for attempt in range(2):  # find the corner that the plane rests on, turn, and rest it again
            normal, pivot, offset = turned if attempt else normals[row], 0, np.inf
            for v in range(starts[o, 0], starts[o + 1, 0]):
                height = 0.0
                for i in range(dim):
                    height += normal[i] * corners[v, i]
                if height < offset:
                    pivot, offset = v, height
            for i in range(0 if attempt else dim):
                turned[i] = normal[i] + angle * gap * (corners[pivot, i] - bearing[i]) / (size + 1e-100)
        length, gain = 0.0, offset
        for i in range(dim):
            length += turned[i] * turned[i]
            gain -= turned[i] * bearing[i]
        length = np.sqrt(length)
        if gain > slack * length:
            offsets[row] = offset / length
            for i in range(dim):
                normals[row, i] = turned[i] / length
