"""Joint refinement: projected gradient ascent on the covered volume, one convex program a round."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from zonodl._core.arrays import FloatArray

from ._edges import exposed_edges
from ._facets import exposed_gradient, facets, own_gradient
from ._layout import Family, Layout
from ._projection import project_generators, project_scales
from ._task import Task
from ._walls import Walls

_MOMENTUM = 0.85
_TILT = 0.3  # planes turn about obstacles by this share of the step
_FINAL_SWEEPS = 120
_TURNS = 0.0, 0.03, 0.1, 0.3  # a run moves shared directions by one of these shares of the step


@dataclass(frozen=True)
class Schedule:
    """A number of rounds whose step, relative to each zonotope's size, falls geometrically."""

    rounds: int
    first: float
    last: float
    sweeps: int = 17  # of the kernel, in each round


class Stepper(Protocol):
    """Solves the rounds' programs: maximise ``gradient . X - |X - reference|^2 / 2`` inside the walls."""

    forces: FloatArray  # the walls' multipliers at the last optimum

    def measure(self, spread: FloatArray, steps: FloatArray) -> None:
        """Set the norm: zonotope k moves by ``steps[k] * spread[k]`` times the force on it."""

    def solve(self, reference: Layout, gradient: FloatArray, sweeps: int) -> Layout:
        """Return the optimum."""


class KernelStepper:
    """The default :class:`Stepper`. With ``anchored``, centres stay where they are."""

    def __init__(self, layout: Layout, walls: Walls, *, anchored: bool = False) -> None:
        self.walls, self.family, self.anchored = walls, layout.family, anchored
        self.forces = np.zeros(len(walls.offsets))
        if self.family.directions is None:
            self.moments = np.zeros((len(walls.offsets), 2, 1 + self.family.n_generators))
            self.work = np.empty((2, 2 + self.family.n_generators))
        else:
            self.floors = np.zeros(layout.sizes.shape)
            self.reaches = self.family.reaches(walls.normals)

    def measure(self, spread: FloatArray, steps: FloatArray) -> None:
        self.mobility = spread * (0.0 if self.anchored else steps[:, None, None])
        if self.family.directions is not None:
            self.scale_mobility = steps[:, None] / self.family.stiffness(spread)

    def solve(self, reference: Layout, gradient: FloatArray, sweeps: int) -> Layout:
        walls, family = self.walls, reference.family
        if family.directions is None:
            shapes = reference.shapes + gradient @ self.mobility
            rows = walls.owners, walls.normals, walls.offsets
            project_generators(shapes, self.mobility, *rows, self.forces, self.moments, self.work, sweeps)
            return Layout(family, shapes.reshape(len(shapes), -1))
        if walls.moving or family is not self.family:
            self.family, self.reaches = family, family.reaches(walls.normals)
        values = reference.pull_back(gradient)
        values[:, : family.dim] = (gradient[:, :1] @ self.mobility)[:, 0]
        values[:, family.dim :] *= self.scale_mobility
        values += reference.values
        mobilities = self.mobility, self.scale_mobility
        planes = walls.normals, self.reaches, walls.offsets
        project_scales(values, *mobilities, walls.owners, *planes, self.forces, self.floors, sweeps)
        return Layout(family, values)


def volume_gradient(
    shapes: FloatArray, rng: np.random.Generator, *, hide: bool, fixed: int = 0
) -> tuple[FloatArray, FloatArray]:
    """Return the gradient of the union's volume (of the volumes' sum without ``hide``), and the volumes."""
    if shapes.shape[2] == 2:
        return exposed_edges(shapes, hide=hide, fixed=fixed)[1:]
    # Coplanar generators would make facets overlap instead of tiling, so move them to general position.
    shapes = shapes.copy()
    generators = shapes[:, 1:]
    generators += 1e-7 * np.abs(generators).sum(axis=2, keepdims=True) * (rng.random(generators.shape) - 0.5)
    found = facets(shapes, rng)
    if hide and len(shapes) > 1:
        return exposed_gradient(shapes, found, fixed, rng), found.volumes
    return own_gradient(shapes, found), found.volumes


def set_norm(stepper: Stepper, layout: Layout, volumes: FloatArray, step: float, fixed: int = 0) -> None:
    """Measure each zonotope's move against its own shape and volume, which is nearly Newton's step."""
    spread = layout.spread()
    steps = step / (volumes + 0.1 * 2.0**layout.family.dim * np.sqrt(np.linalg.det(spread)) + 1e-200)
    steps[:fixed] = 0.0
    stepper.measure(spread, steps)


def refine(
    layout: Layout, task: Task, schedule: Schedule, rng: np.random.Generator, fixed: int = 0
) -> Layout:
    """Move all but the first ``fixed`` zonotopes together, towards a larger union that obeys the task."""
    walls = Walls(task.region.terrain, len(layout), apart=not task.overlap, fixed=fixed)
    stepper: Stepper
    if task.explicit:
        from ._programs import ProgramStepper

        stepper = ProgramStepper(task, walls)
    else:
        stepper = KernelStepper(layout, walls)
    layout = _ascend(layout, task, walls, stepper, schedule, rng, hide=task.overlap)
    return layout[:fixed] + settle(layout, walls, task, may_grow=task.constraints is None)


def saturate(seeds: Layout, placed: Layout, task: Task, rng: np.random.Generator) -> Layout:
    """Scale each seed about its centre until it touches something, and drop those that have no room."""
    for _ in range(1 if task.overlap else 3):  # a plane between two zonotopes depends on their sizes
        stack, walls = beside(seeds, placed, task)
        walls.update(stack.shapes, rng)
        seeds = settle(stack, walls, task)
    return seeds


def grow(
    seeds: Layout,
    placed: Layout,
    task: Task,
    schedule: Schedule,
    rng: np.random.Generator,
    *,
    anchored: bool = True,
) -> Layout:
    """Give each seed, on its own, the largest volume. With ``anchored`` its centre stays."""
    if (anchored and seeds.family.homogeneous) or not len(seeds):
        return seeds
    stack, walls = beside(seeds, placed, task)
    stepper = KernelStepper(stack, walls, anchored=anchored)
    stack = _ascend(stack, replace(task, shared=False), walls, stepper, schedule, rng, hide=False)
    return settle(stack, walls, task)


def beside(seeds: Layout, placed: Layout, task: Task) -> tuple[Layout, Walls]:
    """Stack rival seeds behind the zonotopes that they must avoid."""
    stack = seeds if task.overlap else placed + seeds
    fixed = len(stack) - len(seeds)
    return stack, Walls(task.region.terrain, len(stack), apart=not task.overlap, fixed=fixed, rivals=True)


def settle(stack: Layout, walls: Walls, task: Task, *, may_grow: bool = True) -> Layout:
    """Scale the zonotopes that may move so that they just obey the walls, and drop those that cannot."""
    movers, factors = stack[walls.fixed :], walls.room(stack)
    alive = (factors > (0.0 if may_grow else 0.999)) & task.region.holds_centers(movers.centers)
    alive &= np.abs(movers.sizes).max(axis=1, initial=0.0) > 1e-10
    return movers[alive].scaled(factors[alive] if may_grow else np.minimum(factors[alive], 1.0))


def _ascend(
    layout: Layout,
    task: Task,
    walls: Walls,
    stepper: Stepper,
    schedule: Schedule,
    rng: np.random.Generator,
    *,
    hide: bool,
) -> Layout:
    """Run the rounds with momentum and no line search, which would stall where two facets meet."""
    previous = layout
    turner = _Turner(layout.family, walls, stepper, rng.choice(_TURNS)) if task.shared else None
    tilts = walls.terrain.n_obstacles > 0 and layout.family.directions is None
    bound = 4 * layout.family.dim * task.region.terrain.extent
    # Updating the norm is the dearest part of a planar round of scales, and there it may lag by a round.
    period = 2 if layout.family.dim == 2 and layout.family.directions is not None else 1
    for index, step in enumerate(np.geomspace(schedule.first, schedule.last, schedule.rounds).tolist()):
        gradient, volumes = volume_gradient(layout.shapes, rng, hide=hide, fixed=walls.fixed)
        if index % period == 0:
            set_norm(stepper, layout, volumes, step, walls.fixed)
        walls.update(layout.shapes, rng)
        if tilts and isinstance(stepper, KernelStepper):
            walls.tilt(layout.shapes, stepper.forces, stepper.moments, _TILT * min(step, 1.0))
        family = layout.family if turner is None else turner.turn(layout, gradient, step)
        reference = Layout(family, layout.values + _MOMENTUM * (layout.values - previous.values))
        previous, layout = layout, stepper.solve(reference, gradient, schedule.sweeps)
        if not np.abs(layout.values).max() < bound:  # too few sweeps for so long a step: take it back
            layout, stepper.forces[:] = previous, 0.0
        if task.out_of_time:
            break
    walls.update(layout.shapes, rng)
    return stepper.solve(layout, np.zeros(layout.shapes.shape), _FINAL_SWEEPS)


class _Turner:
    """Learns the directions that all zonotopes share, along the gradient of the round's Lagrangian."""

    def __init__(self, family: Family, walls: Walls, stepper: Stepper, rate: float) -> None:
        self.rate = rate
        self.velocity, self.walls, self.stepper = np.zeros((family.n_generators, family.dim)), walls, stepper

    def turn(self, layout: Layout, gradient: FloatArray, step: float) -> Family:
        family, forces = layout.family, self.stepper.forces
        assert family.directions is not None
        if not forces.any():
            return family
        scales = layout.sizes @ family.groups
        pull = np.einsum("kp,kpn->pn", scales, gradient[:, 1:])
        loaded = np.flatnonzero(forces)
        owners, normals = self.walls.owners[loaded], self.walls.normals[loaded]
        loads = forces[loaded, None] * (scales[owners[:, 0]] + scales[owners[:, 1]] * (owners[:, 1:] >= 0))
        push = (loads * self.walls.bearings(layout.shapes, loaded)).T @ normals
        total = np.maximum(loads.sum(axis=0), np.linalg.norm(pull, axis=1))[:, None]
        turn = self.rate * min(step, 1.0) * (pull - push) / (total + 0.1 * total.mean() + 1e-300)
        self.velocity = _MOMENTUM * self.velocity + turn
        return Family.along(family.directions + self.velocity, homogeneous=family.homogeneous)
