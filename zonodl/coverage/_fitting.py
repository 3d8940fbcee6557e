"""Directions that suit a convex region: those of one large zonotope in it."""

import numpy as np

from ._ascent import Schedule, refine, saturate
from ._facets import facets
from ._layout import Family, Layout
from ._region import Region
from ._task import Task

FITTING = Schedule(rounds=80, first=1.0, last=0.03)
_WORTHWHILE = 1.03  # edges are exact where they fit, so learned directions must hold clearly more


def fitted_family(region: Region, edges: Family, n_generators: int) -> Family:
    """Let the largest zonotope along the edges turn its generators, and return those if it gains.

    In high dimensions a few edges out of thousands say little about a region, unless it is as regular as a box.
    """
    task, rng = Task(region, edges), np.random.default_rng(0)
    seed = Layout.of(edges, np.zeros((1, region.dim)), np.ones((1, len(edges.groups))))
    along_edges = refine(saturate(seed, seed[:0], task, rng), task, FITTING, rng)
    learned = refine(along_edges.freed(n_generators, rng), task, FITTING, rng)
    before, after = (facets(each.shapes, rng).volumes.sum() for each in (along_edges, learned))
    if after <= _WORTHWHILE * before:
        return edges
    directions = learned.shapes[0, 1:]
    return Family.along(directions[directions.any(axis=1)], homogeneous=edges.homogeneous)
