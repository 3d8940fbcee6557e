"""A model of what a round costs. Work is budgeted by it, so no result depends on the clock."""

from ._facets import MAX_FACET_PAIRS, SAMPLED_PAIRS, boundary_points, facet_pairs
from ._layout import Family
from ._task import Task


def round_cost(task: Task, family: Family, count: int, movers: int, *, hide: bool = True) -> float:
    """Return the nominal seconds of one round in which ``movers`` of ``count`` zonotopes move."""
    dim, p, terrain = family.dim, family.n_generators, task.region.terrain
    pairs = 0 if task.overlap else movers * count / 2
    hide = hide and task.overlap and count > 1
    if task.explicit:
        rows = movers * (len(terrain.b) + min(terrain.n_obstacles, 8)) + 2 * pairs
        return 1e-6 * (20_000 if task.shared else 1000) * (1 + movers / 2) + 1e-6 * rows * (5 + 3 * p)
    micros = (
        70 + 50 * task.shared + movers * (1 + p * dim / 6) + movers * len(terrain.b) * (p + 1) * dim * 0.004
    )
    if dim == 2:
        n_facets = p
        micros += count * p * p * 0.006 + (movers * count * p * 0.03 if hide else 0)
    else:
        complete = facet_pairs(dim, p) <= MAX_FACET_PAIRS
        n_facets = facet_pairs(dim, p) if complete else SAMPLED_PAIRS
        elimination = count * n_facets * p * dim * (0.008 if complete else 0.004 * dim)
        micros += 60 + elimination * (2 if terrain.n_obstacles or pairs else 1)
        if hide:
            test = 0.001 * n_facets * dim * (1 if complete else p / 2)
            micros += movers * boundary_points(movers, complete=complete) * (0.1 + 0.015 * count + 0.3 * test)
    micros += movers * (terrain.n_obstacles * 0.06 + terrain.corners.size * 0.005)
    micros += movers * min(terrain.n_obstacles, 40) * (p + 1) * dim * 0.008
    micros += movers * min(terrain.n_obstacles, 10) * n_facets * p * dim * 0.002
    if pairs:
        micros += 80 + pairs * p * dim * 0.04 + min(pairs, 4 * movers) * n_facets * p * dim * 0.015
    return 1e-6 * micros
