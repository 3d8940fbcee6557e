"""Algorithm 5: place one zonotope at a time, and never move it again."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl._core.errors import SolverError

from ._ascent import Schedule, grow, refine, saturate
from ._cost import round_cost
from ._fitting import FITTING
from ._layout import Layout
from ._measure import HIGH_DIM, Measure
from ._task import Task

_SCREENING = Schedule(rounds=16, first=1.0, last=0.1)
_FINISH = Schedule(rounds=150, first=2.0, last=0.2, sweeps=100)
_ANCHORS = 8, 96  # in the first wave
_CLOSER_WAVES = (4, 0.4), (1, 0.1)  # around how many leaders, and how far relative to their sizes
_SECONDS_PER_ROUND = 1e-3  # a wave takes as many anchors as keep one screening round below this
_LEAST_GAIN = 1e-12


def _largest(task: Task, rng: np.random.Generator) -> Layout:
    """Return the best first zonotope of a convex region, over all anchors at once."""
    from ._inscribe import inscribe

    family = task.family
    assert family.directions is not None
    found = inscribe(task.region.frame.hull, family.directions.T, homogeneous=family.homogeneous)
    seed = Layout.of(family, found.set.center[None], found.scales[None, : len(family.groups)])
    return saturate(seed, seed[:0], task, rng)


def greedy_step(placed: Layout, task: Task, measure: Measure, rng: np.random.Generator) -> Layout:
    """Grow a zonotope on each of some anchors, and return the one that adds most, or none.

    A first wave of anchors is drawn from the uncovered part, and later ones around the best so far. Where overlaps
    are allowed, half of the first are drawn from the whole region: a gap is often best filled from beside it.
    """
    task, family = replace(task, deadline=np.inf), placed.family
    is_convex = not (len(placed) or task.region.terrain.n_obstacles or task.explicit)
    if is_convex and (task.lone or family.dim >= HIGH_DIM):
        with suppress(SolverError):
            return _largest(task, rng)
    each = round_cost(replace(task, constraints=None, solver=None), family, 64, 64, hide=False) / 64
    wave = int(np.clip(_SECONDS_PER_ROUND / each * (8 if family.homogeneous else 1), *_ANCHORS))
    pool, gains_of = measure.anchors(placed, wave, rng), measure.gains(placed)
    if task.overlap:
        pool[1::2] = measure.anchors(placed[:0], wave // 2, rng)
    if family.dim > 2:  # uniform points crowd the boundary, where little can grow
        pool[1::2] += rng.random((wave // 2, 1)) * (pool.mean(axis=0) - pool[1::2])
    if not len(placed):
        pool[0] = 0.0  # the hull's analytic centre, from which one zonotope can fill a symmetric region

    def grown(anchors: FloatArray) -> Layout:
        seeds = Layout.of(family, anchors, np.ones((len(anchors), len(family.groups))))
        return grow(saturate(seeds, placed, task, rng), placed, task, _SCREENING, rng)

    if not len(candidates := grown(pool)):
        return candidates
    gains = gains_of(candidates)
    if family.dim >= HIGH_DIM:  # hardly any drawn point is a good centre, so let the leader drift to one
        plain = replace(task, constraints=None, solver=None, shared=False)
        drifted = refine(placed + candidates[[gains.argmax()]], plain, FITTING, rng, len(placed))
        if len(near := drifted[len(placed) :]):
            candidates, gains = candidates + near, np.concatenate([gains, gains_of(near)])
    for n_leaders, radius in _CLOSER_WAVES:
        leaders = candidates[np.argsort(-gains, kind="stable")[:n_leaders]]
        shapes = leaders.shapes[np.arange(wave // 2) % len(leaders)]
        moves = np.einsum("kp,kpn->kn", rng.normal(size=(len(shapes), family.n_generators)), shapes[:, 1:])
        if len(near := grown(shapes[:, 0] + radius * moves)):
            candidates, gains = candidates + near, np.concatenate([gains, gains_of(near)])
    if task.explicit:
        from ._programs import grow_explicitly

        # The best few without the user's constraints, and then the others in the order drawn.
        order = np.argsort(-gains, kind="stable")
        candidates = grow_explicitly(candidates[np.r_[order[:3], np.sort(order[3:])]], placed, task, rng)
        if not len(candidates):
            return candidates
        gains = gains_of(candidates)
    best = int(gains.argmax())
    winner = candidates[best : best + int(gains[best] > _LEAST_GAIN)]
    finished = winner if task.explicit else grow(winner, placed, task, _FINISH, rng)
    return finished if len(finished) else winner
