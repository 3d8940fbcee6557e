"""The search over covers: restarts, and moves that remove zonotopes, reinsert them and refine."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import InfeasibleError, SolverError
from zonodl._core.parallel import parallel_map

from ._ascent import Schedule, grow, refine, saturate
from ._cost import round_cost
from ._directions import distinct_directions
from ._layout import Family, Layout
from ._measure import Measure, covered
from ._task import Task

_CHAINS = 4
_LEG_SECONDS = 0.04  # nominal work of one chain between two comparisons
_MOVERS = 8  # in a large cover, a move frees only this many neighbours
_LONGEST_STEP = 10.0  # long steps reshuffle a cover as heat does in annealing
_RESTARTS = 0.35  # the share of moves that start afresh, where there are no obstacles to find a way around
_NEARLY = 0.999
_SURVEY_WORK = 0.4  # the share of a budget that goes to a survey
_SURVEY_ROUNDS, _SURVEY_BATCH, _SURVEY_MOST, _SURVEY_POINTS = 40, 32, 1024, 8192
_CLUTTERED = 0.7  # among obstacles, zonotopes that cover less than this hardly meet
_PROGRESS = 0.002  # a generation counts as progress if it removes this share of what was uncovered


@dataclass(frozen=True)
class Scored:
    """A layout and the share that the search credits it with."""

    layout: Layout
    share: float


@dataclass(frozen=True)
class Search:
    """Improves covers of one task. Budgets are in the nominal seconds of :func:`round_cost`."""

    task: Task
    measure: Measure
    goal: float
    n_jobs: int | None = None

    def run(
        self, start: Layout, count: int, budget: float, rng: np.random.Generator
    ) -> Iterator[tuple[str, Scored, float]]:
        """Yield the stage, the best cover of ``count`` zonotopes so far, and the work just done."""
        task, family = self.task, start.family
        whole = round_cost(task, family, count, count)
        rounds = self._rounds(whole, budget / 4)
        n_chains = int(np.clip(budget / (3 * rounds * whole), 1, _CHAINS))
        starts = [start[: len(start) if index < max(1, n_chains // 2) else 0] for index in range(n_chains)]
        steps = [3.0 if n_chains == 1 else 0.2] + [_LONGEST_STEP] * (n_chains - 1)
        openings = zip(starts, steps, rng.spawn(n_chains), strict=True)
        best, chains = Scored(start[:0], -1.0), []
        for chain in parallel_map(partial(self._open, count, rounds), openings, n_jobs=self.n_jobs):
            chain = self._snapped(chain, rounds, rng) if chain.share >= _NEARLY else chain
            chains.append(chain)
            best = max(best, chain, key=_share)
            yield "refine", best, rounds * whole
        if (n_rivals := self._survey_size(best, count, _SURVEY_WORK * budget)) >= 3 * count:
            chains.append(self._survey(family, count, n_rivals, rounds, rng))
            chains, best = sorted(chains, key=_share)[1:], max(chains, key=_share)
            yield "refine", best, _SURVEY_WORK * budget
            budget -= _SURVEY_WORK * budget
        budget -= (n_chains + 2) * rounds * whole  # the polish included
        each = round_cost(task, family, count, self._movers(count))
        moves = max(1, round(_LEG_SECONDS / (rounds * each)))
        cost, idle = n_chains * moves * rounds * each, 0
        patience = (12 if family.dim == 2 else 1.5) * count**1.5  # moves without progress
        if count == 1 and not (task.region.terrain.n_obstacles or task.shared):
            patience = 0  # there is no arrangement to find
        while budget > cost / 2 and idle < patience and best.share < self.goal and not task.out_of_time:
            chains = [*sorted(chains, key=_share)[1:], best]  # the worst chain starts again from the best
            legs = zip(chains, rng.spawn(n_chains), strict=True)
            chains = list(parallel_map(partial(self._leg, count, rounds, moves), legs, n_jobs=self.n_jobs))
            before, best = best.share, max(best, *chains, key=_share)
            idle = 0 if best.share - before > _PROGRESS * min(before, 1 - before) else idle + n_chains * moves
            budget -= cost
            yield "reinsert", best, cost
        if len(best.layout) and not task.out_of_time:
            yield "polish", self._polish(best, count, rounds, rng), 2 * rounds * whole

    def without_weakest(self, layout: Layout) -> Layout:
        """Remove the zonotope that the others miss least. In a large cover, only the smallest are tried."""
        sizes = np.linalg.det(layout.spread())
        rests = [layout[np.arange(len(layout)) != k] for k in np.argsort(sizes, kind="stable")[:_MOVERS]]
        return max(rests, key=self.measure.share)

    def _rounds(self, cost: float, budget: float) -> int:
        if self.task.explicit:
            return 20
        return 70 if self.task.region.dim <= 2 else int(np.clip(budget / cost, 100, 250))

    def _movers(self, count: int) -> int:
        return count if count <= 1.5 * _MOVERS or self.task.shared or self.task.explicit else _MOVERS

    def _refined(
        self, layout: Layout, schedule: Schedule, rng: np.random.Generator, fixed: int = 0
    ) -> Scored:
        try:
            layout = refine(layout, self.task, schedule, rng, fixed) if len(layout) > fixed else layout
        except (InfeasibleError, SolverError):  # a seed where the user's constraints cannot be met
            layout = layout[:0]
        return Scored(layout, self.measure.share(layout) if len(layout) else 0.0)

    def _open(self, count: int, rounds: int, opening: tuple[Layout, float, np.random.Generator]) -> Scored:
        start, step, rng = opening
        if self.task.shared and not len(start):
            start = self._from_free_generators(start.family, count, rounds, rng)
        layout = start + self._seeds(start, count - len(start), rng)
        return self._refined(layout, _cooling(layout, rounds * (1 + count // 32), step), rng)

    def _survey_size(self, best: Scored, count: int, budget: float) -> int:
        task = self.task
        plain = task.overlap and not (task.shared or task.explicit or task.out_of_time)
        if not (plain and task.region.terrain.n_obstacles and best.share < _CLUTTERED):
            return 0
        each = round_cost(task, best.layout.family, _SURVEY_BATCH, _SURVEY_BATCH, hide=False) / _SURVEY_BATCH
        return min(int(budget / (_SURVEY_ROUNDS * each)), _SURVEY_MOST)

    def _survey(
        self, family: Family, count: int, n_rivals: int, rounds: int, rng: np.random.Generator
    ) -> Scored:
        """Grow many zonotopes, each on its own, and start from those that cover most together.

        Clutter traps a zonotope in the clearing where it starts, and moves try too few clearings.
        """
        task, nothing = self.task, Layout.empty(family)
        pool, schedule = nothing, Schedule(_SURVEY_ROUNDS, _LONGEST_STEP, 0.05)
        for _ in range(0, n_rivals, _SURVEY_BATCH):
            if not task.out_of_time:
                pool += grow(
                    self._seeds(nothing, _SURVEY_BATCH, rng), nothing, task, schedule, rng, anchored=False
                )
        if not len(pool):
            return Scored(pool, 0.0)
        points = task.region.sample(_SURVEY_POINTS, rng)
        holds = np.array([covered(pool[k : k + 1], points) for k in range(len(pool))], dtype=np.float32)
        chosen: list[int] = []
        for _ in range(4 * count):  # choose greedily, and then let each choice be made again in turn
            chosen = chosen[len(chosen) == count :]
            chosen.append(int((holds @ ~holds[chosen].any(axis=0)).argmax()))
        return self._refined(pool[np.unique(chosen)], Schedule(rounds, 0.3, 0.02), rng)

    def _from_free_generators(
        self, family: Family, count: int, rounds: int, rng: np.random.Generator
    ) -> Layout:
        """Start a dictionary from the long and distinct generators that the zonotopes would choose if free."""
        task = replace(self.task, shared=False, constraints=None, solver=None)
        nothing = Layout.empty(Family(family.dim, family.n_generators))
        free = replace(self, task=task)._open(count, rounds, (nothing, 1.0, rng)).layout
        pool = np.vstack([*free.shapes[:, 1:], 1e-3 * rng.normal(size=(family.n_generators, family.dim))])
        directions = distinct_directions(pool, family.n_generators)
        family = Family.along(directions, homogeneous=family.homogeneous)
        seeds = Layout.of(family, free.centers, np.ones((len(free), len(family.groups))))
        return saturate(seeds, seeds[:0], task, rng)

    def _leg(self, count: int, rounds: int, moves: int, leg: tuple[Scored, np.random.Generator]) -> Scored:
        best, rng = leg
        for _ in range(moves):
            if best.share >= self.goal or self.task.out_of_time:
                break
            if (moved := self._move(best.layout, count, rounds, rng)).share > best.share:
                # Snapping moves every zonotope, which in a large cover costs many moves.
                snap = moved.share >= _NEARLY and self._movers(count) == count
                best = self._snapped(moved, rounds, rng) if snap else moved
        return best

    def _move(self, layout: Layout, count: int, rounds: int, rng: np.random.Generator) -> Scored:
        """Remove up to two zonotopes, put new ones on uncovered points, and refine those nearby."""
        whole = self._movers(count) == count
        if whole and not self.task.region.terrain.n_obstacles and rng.random() < _RESTARTS:
            return self._open(count, rounds, (layout[:0], _LONGEST_STEP, rng))
        if self.task.shared and rng.random() < 0.4:
            layout = self._with_new_direction(layout, rng)
        n_removed = min(len(layout), rng.choice(3, p=[0.15, 0.6, 0.25]))
        order = rng.permutation(len(layout))
        kept, removed = layout[order[n_removed:]], layout[order[:n_removed]]
        # Seeds go where the old cover left a gap, or else anywhere in the new gap.
        seeds = self._seeds(kept, count - len(kept), rng, layout if rng.random() < 0.5 else kept)
        fixed = max(0, min(len(kept), count - self._movers(count)))
        if fixed:
            places = np.vstack([seeds.centers, removed.centers, kept.centers[:1]])[: max(1, 2 * n_removed)]
            kept = kept[np.argsort(-_distances(kept, places), kind="stable")]
        step = _LONGEST_STEP * 0.03 ** rng.random()
        return self._refined(kept + seeds, _cooling(layout, rounds, step), rng, fixed)

    def _with_new_direction(self, layout: Layout, rng: np.random.Generator) -> Layout:
        """Replace one shared direction by an edge's, as a dictionary replaces an atom."""
        family = layout.family
        assert family.directions is not None
        directions, j = family.directions.copy(), rng.integers(family.n_generators)
        edge = rng.choice(self._edges)
        directions[j] = np.linalg.norm(directions[j]) * (edge + 1e-3 * rng.normal(size=family.dim))
        return Layout(Family.along(directions, homogeneous=family.homogeneous), layout.values)

    @cached_property
    def _edges(self) -> FloatArray:
        return distinct_directions(self.task.region.edges)

    def _seeds(
        self, placed: Layout, count: int, rng: np.random.Generator, gaps: Layout | None = None
    ) -> Layout:
        """Return zonotopes of random shape on points that ``gaps`` leaves uncovered."""
        if count <= 0:
            return placed[:0]
        family, edges = placed.family, self.task.family
        anchors = self.measure.anchors(placed if gaps is None else gaps, count, rng)
        if family.directions is not None:
            seeds = Layout.of(family, anchors, rng.random((count, len(family.groups))) ** 2 + 0.01)
        elif rng.random() < 0.5:
            seeds = Layout.of(family, anchors, rng.normal(size=(count, family.n_generators, family.dim)))
        else:
            seeds = Layout.of(edges, anchors, rng.random((count, edges.n_generators)) ** 2 + 0.01)
            seeds = seeds.freed(family.n_generators, rng)
        return saturate(seeds, placed, self.task, rng)

    def _snapped(self, best: Scored, rounds: int, rng: np.random.Generator) -> Scored:
        """Close the last slivers: generators approach the region's edges only slowly by themselves."""
        if best.layout.family.directions is not None or best.share >= self.goal:
            return best
        schedule = (
            Schedule(2 * rounds, 0.1, 1e-5) if best.layout.family.dim == 2 else Schedule(rounds, 0.1, 1e-3)
        )
        return max(best, self._refined(best.layout.snapped(self._edges), schedule, rng), key=_share)

    def _polish(self, best: Scored, count: int, rounds: int, rng: np.random.Generator) -> Scored:
        exact = self.task.region.dim == 2 or not self.task.overlap
        if len(best.layout) < count and best.share < self.goal:  # long steps can squeeze one to nothing
            best = max(best, self._open(count, rounds, (best.layout, 0.1, rng)), key=_share)
        schedules = [Schedule(2 * rounds, 0.2, 0.003)]
        if exact or best.share > _NEARLY:
            schedules.append(Schedule(2 * rounds, 0.01, 1e-7))
        if self.task.region.dim == 2 or best.share >= _NEARLY:
            best = self._snapped(best, rounds, rng)
        for schedule in schedules:
            best = max(best, self._refined(best.layout, schedule, rng), key=_share)
        return best


def _cooling(layout: Layout, rounds: int, step: float) -> Schedule:
    """Scales bear longer steps than free generators do, and come to rest sooner."""
    if layout.family.directions is None or layout.family.dim > 2:
        return Schedule(rounds, step, 0.02)
    return Schedule(rounds, 2 * step, step / 15, sweeps=33)


def _share(scored: Scored) -> float:
    return scored.share


def _distances(layout: Layout, places: FloatArray) -> FloatArray:
    """Return how far each zonotope is from the nearest of the places, in its own norm."""
    offsets = places - layout.centers[:, None]
    return np.asarray(np.einsum("kqn,kqn->kq", offsets @ np.linalg.inv(layout.spread()), offsets).min(axis=1))
