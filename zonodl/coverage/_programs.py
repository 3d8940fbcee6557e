"""The two steps of :func:`cover` as CVXPY programs: growing one zonotope, and refining all of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.optimize
from numpy.typing import ArrayLike

from zonodl._core.arrays import FloatArray, as_count, as_number, as_vector
from zonodl._core.errors import InfeasibleError, SolverError
from zonodl.modeling import Problem, ZonotopeExpression, ZonotopeVariable, subset, volume_root
from zonodl.sets import Polytope, Union, Zonotope
from zonodl.solvers import own_constraints, solve

from ._ascent import beside, set_norm, settle, volume_gradient
from ._frame import checked_region
from ._layout import Family, Layout
from ._region import prepare_region
from ._task import MAX_COUNT, Constraints, Task, given_family
from ._walls import Walls

_EXPLICIT_ANCHORS, _TRIED_ANCHORS = 5, 24  # how many are grown, and how many may be tried to find those
_PULL = 4.0  # of a centre towards its anchor, where the user's constraints forbid the anchor itself


@dataclass(frozen=True)
class GrowthProgram:
    """The growing step of Algorithm 5.

    Attributes
    ----------
    problem : zonodl.Problem
    zonotope : ZonotopeExpression
        In the region's coordinates. After a solve, ``zonotope.value`` is the answer.
    anchor : Parameter of shape (dim,)
        Change it to solve again for another centre.
    """

    problem: Problem
    zonotope: ZonotopeExpression
    anchor: cp.Parameter


@dataclass(frozen=True)
class RefinementProgram:
    """One round of joint refinement.

    Attributes
    ----------
    problem : cvxpy.Problem
        A quadratic program, unless added constraints make it more.
    zonotopes : list of ZonotopeExpression
        In the region's coordinates.
    """

    problem: cp.Problem
    zonotopes: list[ZonotopeExpression]

    @property
    def value(self) -> Union | None:
        """The cover after a solve, inside the region to the solver's tolerance."""
        parts = [part for zonotope in self.zonotopes if (part := zonotope.value) is not None]
        return Union(parts) if parts else None


def growth_program(
    region: Any,
    generators: ArrayLike,
    anchor: ArrayLike,
    *,
    homogeneous: bool = False,
    constraints: Constraints | None = None,
) -> GrowthProgram:
    r"""Return the program that grows a zonotope about a point until it saturates a convex region.

    .. math:: \max_{s \ge 0} \operatorname{vol}(Z)^{1/n}
              \quad \text{subject to} \quad A c + |A G| s \le b, \; c = \text{anchor}

    The objective is concave, so the optimum is global. It is posed in coordinates in which the region is
    round, so the problem's value is a multiple of the volume's root.

    Parameters
    ----------
    region : convex set
    generators : array of shape (dim, n_generators)
    anchor : array of shape (dim,)
    homogeneous, constraints
        As in :func:`cover`.

    Examples
    --------
    >>> triangle = Polytope.from_vertices([[0, 0], [4, 0], [0, 4]])
    >>> program = growth_program(triangle, np.eye(2), [1, 0.5])
    >>> _ = program.problem.solve()
    >>> program.zonotope.scales.value.round(4)
    array([1. , 0.5])
    """
    place = prepare_region(checked_region(region))
    task = Task(place, *given_family(place, generators, homogeneous), constraints=constraints)
    anchor = as_vector(anchor, "anchor", place.dim)
    return _growth(task, place.frame.hull, anchor, pinned=True)[0]


def refinement_program(
    region: Any,
    zonotopes: Iterable[Zonotope],
    generators: ArrayLike | None = None,
    *,
    step: float = 0.5,
    homogeneous: bool = False,
    obstacles: Any = (),
    overlap: bool = True,
    constraints: Constraints | None = None,
    seed: int | np.random.Generator | None = 0,
) -> RefinementProgram:
    r"""Return the program that moves all zonotopes of a cover one step towards a larger union.

    .. math:: \max_X \sum_k \langle \nabla_k, X_k \rangle - \frac{\operatorname{vol} Z_k}{2 \tau} \|X_k - X_k^0\|_k^2
              \quad \text{subject to} \quad Z(X_k) \subseteq C_k

    :math:`X_k` holds a centre and generators, and :math:`\nabla_k` is the gradient of the union's volume: each
    facet's exposed measure times its motion, exact in the plane and sampled elsewhere. The norm is the one in
    which :math:`Z_k` is round. :math:`C_k` is the region's hull, cut by one plane for each obstacle and, when
    packing, for each other zonotope. Every feasible point is therefore a valid cover.

    Parameters
    ----------
    region : convex set, Union or shapely polygon
    zonotopes : Union or list of Zonotope
        The current cover.
    generators : array of shape (dim, n_generators), optional
        The directions that the zonotopes scale. By default their generators are free.
    step : float, default 0.5
        :math:`\tau`, roughly the share of its size by which a zonotope may change.
    homogeneous, obstacles, overlap, constraints, seed
        As in :func:`cover`.

    Examples
    --------
    >>> triangle = Polytope.from_vertices([[0, 0], [4, 0], [0, 4]])
    >>> program = refinement_program(triangle, [Zonotope([1, 1], 0.9 * np.eye(2))], np.eye(2))
    >>> _ = solve(program.problem)
    >>> round(program.value.volume(), 4)
    4.0
    """
    step = as_number(step, "step", positive=True)
    if homogeneous and generators is None:
        raise ValueError("homogeneous scaling needs the generators that are scaled.")
    place, parts = prepare_region(region, obstacles), list(zonotopes)
    if not parts or not all(isinstance(part, Zonotope) and part.dim == place.dim for part in parts):
        raise ValueError(f"zonotopes must hold at least one Zonotope, each with {place.dim} dimensions.")
    as_count(len(parts), "The number of zonotopes", limit=MAX_COUNT)
    if generators is None:
        task = Task(place, Family(place.dim, max(place.dim, *(part.n_generators for part in parts))))
    else:
        task = Task(place, *given_family(place, generators, homogeneous))
    task = replace(task, overlap=overlap, constraints=constraints)
    layout, rng = _layout_of(parts, task), np.random.default_rng(seed)
    walls = Walls(place.terrain, len(layout), apart=not overlap)
    walls.update(layout.shapes, rng)
    if not (walls.room(layout).min() > 0 and place.holds_centers(layout.centers).all()):
        raise ValueError("Each zonotope's centre must lie inside the region.")
    stepper = ProgramStepper(task, walls)
    gradient, volumes = volume_gradient(layout.shapes, rng, hide=overlap)
    set_norm(stepper, layout, volumes, step)
    return stepper.pose(layout, gradient).program


def _layout_of(parts: list[Zonotope], task: Task) -> Layout:
    """Bring the user's zonotopes into the frame, and into the task's family."""
    frame, family = task.region.frame, task.family
    centers = frame.points(np.array([part.center for part in parts]))
    rows = [np.linalg.solve(frame.axes, part.generators).T for part in parts]
    if family.directions is None:
        return Layout.of(
            family, centers, np.array([np.pad(G, ((0, family.n_generators - len(G)), (0, 0))) for G in rows])
        )
    # Support functions agree whatever the order and the signs of the generators.
    probes = np.random.default_rng(0).normal(size=(20 * family.n_generators + 20, family.dim))
    fits = [scipy.optimize.nnls(family.reaches(probes), np.abs(probes @ G.T).sum(axis=1)) for G in rows]
    for index, (_, misfit) in enumerate(fits):
        if misfit > 1e-6:
            raise ValueError(f"Zonotope {index} is not a scaling of the given generators.")
    return Layout.of(family, centers, np.array([scales for scales, _ in fits]))


def _view(task: Task, family: Family, center: cp.Expression, sizes: cp.Expression) -> ZonotopeExpression:
    """Return a zonotope of the frame in the user's coordinates. ``sizes`` is its scales or its generators."""
    frame = task.region.frame
    center = frame.origin + frame.axes @ center
    if family.directions is None:
        return ZonotopeExpression(center, frame.axes @ sizes)
    columns, units = task.columns(family)
    return ZonotopeExpression(
        center, columns, units.max() * cp.sum(sizes) if family.homogeneous else units @ sizes
    )


def _growth(
    task: Task, cell: Polytope, anchor: FloatArray, *, pinned: bool
) -> tuple[GrowthProgram, ZonotopeVariable]:
    """Return the growing step in a convex cell of the frame, and its variable there."""
    family, frame = task.family, task.region.frame
    assert family.directions is not None
    Z = ZonotopeVariable(family.directions.T, family.homogeneous)
    view = _view(task, family, Z.center, Z.scales if Z.common_scale is None else Z.common_scale)
    point = cp.Parameter(family.dim, value=anchor)
    offset = Z.center - np.linalg.inv(frame.axes) @ (point - frame.origin)
    rules = [*subset(Z, cell), *own_constraints(task.constraints, view)]
    if pinned:
        problem = Problem(cp.Maximize(volume_root(Z)), [*rules, offset == 0])
    else:
        problem = Problem(cp.Maximize(volume_root(Z) - _PULL * cp.sum_squares(offset)), rules)
    return GrowthProgram(problem, view, point), Z


def grow_explicitly(candidates: Layout, placed: Layout, task: Task, rng: np.random.Generator) -> Layout:
    """Grow the first few candidates again through CVXPY, each in the convex cell that it has found."""
    grown, frame, failure = candidates[:0], task.region.frame, None
    for index in range(min(len(candidates), _TRIED_ANCHORS)):
        stack, walls = beside(candidates[index : index + 1], placed, task)
        walls.update(stack.shapes, rng)
        anchor, cell = frame.origin + frame.axes @ stack.centers[-1], Polytope(*walls.cell(stack.shapes))
        for pinned in (True, False):
            program, Z = _growth(task, cell, anchor, pinned=pinned)
            try:
                solve(program.problem, solver=task.solver)
            except InfeasibleError:
                continue
            except SolverError as error:
                failure = error
                continue
            scales = np.maximum(np.asarray(Z.scales.value)[: len(task.family.groups)], 0)
            if np.asarray(volume_root(Z).value) > 1e-5:
                answer = Layout.of(task.family, np.asarray(Z.center.value)[None], scales[None])
                grown += settle(stack[:-1] + answer, walls, task, may_grow=task.constraints is None)
                break
        if len(grown) == _EXPLICIT_ANCHORS:
            break
    if failure is not None and not len(grown):
        raise failure
    return grown


class _Round:
    """The parametrised program of a round. Each zonotope has ``slots`` planes besides the hull's facets."""

    def __init__(self, task: Task, family: Family, count: int, slots: int) -> None:
        self.family, self.slots = family, slots
        dim, p = family.dim, family.n_generators
        free, hull = family.directions is None, task.region.frame.hull
        width = dim * p if free else len(family.groups)
        self.centers, self.sizes = cp.Variable((count, dim)), cp.Variable((count, width), nonneg=not free)
        self.gradient, self.aim = cp.Parameter((count, dim + width)), cp.Parameter((count, dim + width))
        self.roots = [cp.Parameter((dim, dim)) for _ in range(count)]
        self.weights = cp.Parameter((count, width))
        self.normals = [cp.Parameter((slots, dim)) for _ in range(count if slots else 0)]
        self.reaches = [cp.Parameter((slots, width)) for _ in range(count if slots and not free else 0)]
        self.inclusions, others, views, moves, supports = [], [], [], [], []
        for k in range(count):
            center, sizes = self.centers[k], self.sizes[k]
            if family.directions is None:
                sizes = cp.reshape(sizes, (dim, p), order="F")
                Z, stretch = ZonotopeExpression(center, sizes), cp.vec(self.roots[k] @ sizes, order="F")
            else:
                Z = ZonotopeExpression(center, family.directions.T, sizes[0] if family.homogeneous else sizes)
                stretch = cp.multiply(self.weights[k], sizes)
            moves.append(cp.hstack([self.roots[k] @ center, stretch]))
            if slots:
                reach = cp.sum(cp.abs(self.normals[k] @ sizes), axis=1) if free else self.reaches[k] @ sizes
                supports.append(self.normals[k] @ center + reach)
            self.inclusions.append(subset(Z, hull)[0])
            views.append(_view(task, family, center, sizes))
            others += own_constraints(task.constraints, views[-1])
        self.n_planes = slots - (0 if task.overlap else count - 1)  # the last slots face the other zonotopes
        if self.n_planes:
            self.offsets = cp.Parameter((count, self.n_planes))
            self.clear = cp.vstack(supports)[:, : self.n_planes] <= self.offsets
            others.append(self.clear)
        if slots > self.n_planes:
            facing, (low, high) = cp.vstack(supports)[:, self.n_planes :], np.triu_indices(count, 1)
            self.apart = facing[low, high - 1] + facing[high, low] <= 0
            others.append(self.apart)
        gain = cp.sum(cp.multiply(self.gradient, cp.hstack([self.centers, self.sizes])))
        objective = cp.Maximize(gain - cp.sum_squares(cp.vstack(moves) - self.aim) / 2)
        self.program = RefinementProgram(cp.Problem(objective, [*self.inclusions, *others]), views)


class ProgramStepper:
    """A stepper that hands each round to CVXPY. The program is built once, and its parameters change."""

    def __init__(self, task: Task, walls: Walls) -> None:
        self.task, self.walls, self.forces = task, walls, np.zeros(len(walls.offsets))
        self.round: _Round | None = None

    def measure(self, spread: FloatArray, steps: FloatArray) -> None:
        self.spread, self.steps = spread, steps

    def pose(self, reference: Layout, gradient: FloatArray) -> _Round:
        """Return the round's program, with its parameters set."""
        walls, family, count = self.walls, reference.family, len(reference)
        rows = np.arange(len(walls.offsets))[walls.obstacle_rows].reshape(
            count, self.task.region.terrain.n_obstacles
        )
        in_use = np.isfinite(walls.offsets[rows])
        needed = int(in_use.sum(axis=1).max())
        if self.round is None or self.round.family is not family or self.round.n_planes < needed:
            planes = min(rows.shape[1], needed + 3)
            self.round = _Round(self.task, family, count, planes + (0 if self.task.overlap else count - 1))
        model, dim = self.round, family.dim
        roots = np.linalg.inv(np.linalg.cholesky(self.spread * self.steps[:, None, None]))
        aim = (reference.shapes @ roots.transpose(0, 2, 1)).reshape(count, -1)
        if family.directions is not None:
            model.weights.value = weights = np.sqrt(family.stiffness(self.spread) / self.steps[:, None])
            aim = np.hstack([aim[:, :dim], weights * reference.sizes])
        model.aim.value, model.gradient.value = aim, reference.pull_back(gradient)
        for parameter, root in zip(model.roots, roots, strict=True):
            parameter.value = root
        self.rows = np.take_along_axis(rows, np.argsort(~in_use, axis=1, kind="stable"), axis=1)[
            :, : model.n_planes
        ]
        normals, in_use = np.zeros((count, model.slots, dim)), np.isfinite(walls.offsets[self.rows])
        if model.n_planes:
            normals[:, : model.n_planes] = walls.normals[self.rows] * in_use[..., None]
            model.offsets.value = np.where(in_use, walls.offsets[self.rows], 1.0)
        first, second = walls.owners[walls.pair_rows].T
        normals[first, model.n_planes + second] = walls.normals[walls.pair_rows]
        normals[second, model.n_planes + first - 1] = -walls.normals[walls.pair_rows]
        for k, parameter in enumerate(model.normals):
            parameter.value = normals[k]
        for k, parameter in enumerate(model.reaches):
            parameter.value = family.reaches(normals[k])
        return model

    def solve(self, reference: Layout, gradient: FloatArray, sweeps: int) -> Layout:
        model, walls = self.pose(reference, gradient), self.walls
        # A program with moving directions is solved only once, so it does not repay the parametrised form.
        solve(model.program.problem, solver=self.task.solver, ignore_dpp=self.task.shared)
        if self.task.shared and model.inclusions[0].dual_value is not None:
            self.forces[:] = 0.0
            self.forces[: walls.obstacle_rows.start] = np.concatenate(
                [rule.dual_value for rule in model.inclusions]
            )
            if model.n_planes:
                self.forces[self.rows] = model.clear.dual_value
            if model.slots > model.n_planes:
                self.forces[walls.pair_rows] = model.apart.dual_value
        return Layout.of(reference.family, np.asarray(model.centers.value), np.asarray(model.sizes.value))
