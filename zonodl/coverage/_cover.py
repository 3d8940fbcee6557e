"""Cover a region with a few zonotopes: problem (9) of Irofti and Stoican (2017)."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from zonodl._core.arrays import FloatArray, as_count, as_number
from zonodl._core.errors import ConvergenceWarning, InfeasibleError
from zonodl._core.progress import progress_bar
from zonodl.sets import Union

from ._fitting import fitted_family, lone_family
from ._greedy import greedy_step
from ._layout import Family, Layout
from ._measure import Measure, PlanarMeasure, SampledMeasure
from ._region import Region, prepare_region
from ._search import Scored, Search
from ._task import MAX_COUNT, Constraints, Task, default_family, given_family

_COUNT_FOR_TARGET = 100
_COVERED = 1 - 1e-6
_PLANAR_SECONDS, _SOLID_SECONDS = 1.15, 5.0  # the nominal work of a search for eight zonotopes

Status = Literal["covered", "target reached", "finished", "target missed", "time limit", "interrupted"]


@dataclass(frozen=True)
class CoverStep:
    """The best cover after one step.

    Attributes
    ----------
    stage : str
        ``"greedy"``, ``"refine"``, ``"reinsert"`` or ``"polish"``.
    count : int
        The number of zonotopes.
    coverage, error : float
        As in :class:`CoverResult`.
    seconds : float
        The time since the call began.
    """

    stage: str
    count: int
    coverage: float
    error: float
    seconds: float

    @property
    def percent(self) -> str:
        """The coverage as text. It is rounded up to 100% only if the region is covered."""
        shown = self.coverage if self.coverage >= _COVERED else min(self.coverage, 0.99999)
        return f"{shown:.3%}" + (f" +/- {self.error:.3%}" if self.error else "")

    def __str__(self) -> str:
        subject = "1 zonotope covers" if self.count == 1 else f"{self.count} zonotopes cover"
        return f"{subject} {self.percent}"


@dataclass(frozen=True)
class CoverResult:
    """An inner approximation of a region by zonotopes. It is a local optimum, with no bound on the best.

    Attributes
    ----------
    set : Union of Zonotope
    coverage : float
        The covered share of the region, from 0 to 1.
    error : float
        0 in the plane, where the share is exact. Elsewhere the half-width of its 95% interval,
        from uniform points that the search did not use.
    status : str
        ``"covered"`` (all but a millionth, or every sampled point), ``"target reached"``, ``"finished"``
        (the count is used up), ``"target missed"``, ``"time limit"`` or ``"interrupted"``.
    history : tuple of CoverStep
        One entry for each step that improved the cover. The last describes ``set``.
    generators : ndarray of shape (dim, n_generators) or None
        The columns that every zonotope scales, or None if each learned its own.
    """

    set: Union
    coverage: float
    error: float
    status: Status
    history: tuple[CoverStep, ...]
    generators: FloatArray | None
    _region: Region

    @property
    def converged(self) -> bool:
        """Whether the search ran to its end and met its target, if it had one."""
        return self.status in ("covered", "target reached", "finished")

    def plot(self, ax: Any = None, dims: Sequence[int] | None = None) -> Any:
        """Draw the zonotopes in the region's outline, projected on ``dims``, and return the axes."""
        from ._plot import plot_cover

        return plot_cover(self._region, self.set, ax, dims, str(self.history[-1]))

    def __repr__(self) -> str:
        error = f" ± {self.error:.2g}" if self.error else ""
        return f"CoverResult({len(self.set)} zonotopes, coverage={self.coverage:.6f}{error}, status={self.status!r})"


def cover(
    region: Any,
    count: int | None = None,
    generators: ArrayLike | None = None,
    homogeneous: bool = False,
    refine: bool = True,
    seed: int | np.random.Generator | None = 0,
    *,
    target: float | None = None,
    obstacles: Any = (),
    overlap: bool = True,
    max_generators: int | None = None,
    shared: bool = False,
    constraints: Constraints | None = None,
    solver: str | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> CoverResult:
    r"""Cover as much of a region as possible with a few zonotopes that lie inside it.

    .. math:: \max_{Z_1, \dots, Z_s} \operatorname{vol} \bigcup_k Z_k \quad \text{subject to} \quad Z_k \subseteq S

    Algorithm 5 of Irofti and Stoican (2017) places the zonotopes one at a time, each by
    :func:`growth_program`. They are then moved together, each round by :func:`refinement_program`,
    and single ones are removed and reinserted. The result is never worse than the greedy cover of
    the same seed. It has fewer than ``count`` zonotopes if fewer cover the region. By default, a single
    zonotope in a convex region is that of :func:`inscribe`.

    Parameters
    ----------
    region : convex set, Union or shapely polygon
        Bounded and with an interior. A zonotope may span several parts of a ``Union``. An ellipsoid or a sum
        with one, here or as an obstacle, gives way to a polytope on the safe side; the share is of the true region.
    count : int, optional
        The most zonotopes to use, up to 1,000. With a ``target`` it defaults to 100.
    generators : array of shape (dim, n_generators), optional
        Directions, as columns, that every zonotope scales. By default the greedy steps use the region's
        edge directions, and refinement lets each zonotope learn its own.
    homogeneous : bool, default False
        Give all generators of a zonotope one scale, so that the zonotopes are copies of one shape.
    refine : bool, default True
        False stops after Algorithm 5.
    seed : int, default 0
        The same seed gives the same cover at any ``n_jobs`` and machine speed, unless time runs out.
    target : float, optional
        The share to cover, in (0, 1], with as few zonotopes as the search can find.
    obstacles : list of sets or shapely polygons, optional
        Removed from the region.
    overlap : bool, default True
        False packs the zonotopes, so that no two share an interior point.
    max_generators : int, optional
        How many generators a zonotope may have when none are given.
    shared : bool, default False
        Learn one set of directions for all zonotopes, and return it as ``generators``.
    constraints : callable, optional
        Takes a zonotope ``Z`` with ``Z.center`` and ``Z.scales`` in the region's coordinates, and returns
        convex CVXPY constraints that each zonotope must meet. Every step then goes through CVXPY.
    solver : str, optional
        Solve every step with this CVXPY solver instead of the structured kernels.
    effort : float, default 1
        Multiplies the work spent on refinement.
    time_limit : float, optional
        Seconds after which the best cover so far is returned, as it is on Ctrl-C.
    n_jobs : int, optional
        Workers for the restarts, as in joblib.
    progress : bool, default True
        Show a bar on a terminal.

    Returns
    -------
    CoverResult

    Warns
    -----
    ConvergenceWarning
        If ``count`` zonotopes do not reach ``target``.

    Examples
    --------
    Three axis-aligned boxes cover at best three quarters of a right triangle.

    >>> import zonodl as zd
    >>> triangle = zd.Polytope.from_vertices([[0, 0], [1, 0], [0, 1]])
    >>> round(cover(triangle, 3, [[1, 0], [0, 1]], effort=0.2).coverage, 3)
    0.75
    """
    began = time.time()
    count = _checked_options(count, target, effort, time_limit)
    place = prepare_region(region, obstacles)
    plain = all(option is None for option in (generators, max_generators, constraints, solver))
    if count == 1 and plain and not place.terrain.n_obstacles:
        task, refine = Task(place, lone_family(place, homogeneous=homogeneous), lone=True), False
    elif generators is None:
        family, budget = default_family(place, max_generators, homogeneous)
        if place.dim > 3 and not place.terrain.n_obstacles:
            family = fitted_family(place, family, budget)
        task = Task(place, family, free_generators=budget)
    elif shared or max_generators is not None:
        raise ValueError(
            "shared and max_generators are for learned generators; leave out generators to use them."
        )
    else:
        task = Task(place, *given_family(place, generators, homogeneous))
    deadline = np.inf if time_limit is None else began + time_limit
    task = replace(
        task,
        overlap=overlap,
        shared=shared and place.dim > 1,
        constraints=constraints,
        solver=solver,
        deadline=deadline,
    )
    if constraints is not None:
        from ._constraints import needs_directions

        task = replace(task, free_generators=0) if needs_directions(task) and not shared else task
    with progress_bar(100, "cover", show=progress) as bar:
        run = _Run(task, count, target, effort if refine else 0.0, seed, n_jobs, began, bar.update)
        status: Status | None = None
        try:
            run.to_count() if target is None else run.to_target()
        except KeyboardInterrupt:
            if run.record is None:
                raise
            status = "interrupted"
    return run.result(status)


def _checked_options(count: int | None, target: float | None, effort: float, time_limit: float | None) -> int:
    if count is None and target is None:
        raise ValueError("Give a count of zonotopes, or a target share to cover.")
    if target is not None:
        as_number(target, "target", positive=True, at_most=1)
    as_number(effort, "effort", positive=True)
    if time_limit not in (None, np.inf):
        as_number(time_limit, "time_limit", positive=True)
    return _COUNT_FOR_TARGET if count is None else as_count(count, "count", limit=MAX_COUNT)


@dataclass(frozen=True)
class _Record:
    """The best cover so far. It is replaced whole, so an interrupt cannot leave it half written."""

    best: Scored
    history: tuple[CoverStep, ...]


class _Run:
    """One call of :func:`cover`. An effort of zero means no refinement."""

    def __init__(
        self,
        task: Task,
        count: int,
        target: float | None,
        effort: float,
        seed: int | np.random.Generator | None,
        n_jobs: int | None,
        began: float,
        advance: Callable[[int], object],
    ) -> None:
        self.task, self.count, self.target, self.began, self.advance = task, count, target, began, advance
        sampling, self.greedy_rng, self.rng = np.random.default_rng(seed).spawn(3)
        planar = task.region.dim == 2
        self.measure: Measure = (
            PlanarMeasure(task.region, sampling)
            if planar
            else SampledMeasure(task.region, sampling, target or 1.0)
        )
        self.goal = _COVERED if target is None else min(target + self.measure.margin(target), _COVERED)
        self.search = Search(task, self.measure, self.goal, n_jobs)
        self.seconds = effort * (_PLANAR_SECONDS if task.region.dim <= 2 else _SOLID_SECONDS)
        self.seconds *= 3 if task.explicit and planar else 1
        self.greedy, self.greedy_coverage = Layout.empty(task.family), 0.0
        self.record: _Record | None = None
        self.done = 0.0

    def to_count(self) -> None:
        self._extend_greedy(self.count, 20 if self.seconds else 100)
        if self.seconds and not self._reached():
            self._improve(self._start(self.greedy), self.count, 1.0, 70)
        self._trim()

    def to_target(self) -> None:
        """Raise the count, with a short search at each, until the target is met. Then try to lower it."""
        count, layout = 0, None
        while count < self.count and not self._reached() and not (count and self.task.out_of_time):
            count = min(self.count, count + 1 + count // 3)
            self._extend_greedy(count, 2)
            if self.seconds and not self._reached():
                start = self._start(self.greedy) if layout is None else layout
                layout = self._improve(start, count, 1.0 if count == self.count else 0.1, 4).layout
        self._trim()

    def result(self, status: Status | None) -> CoverResult:
        assert self.record is not None
        layout, history = self.record.best.layout, self.record.history
        last = history[-1]
        if status is None and last.coverage >= _COVERED:
            status = "covered"
        elif status is None and self.target is not None and last.coverage >= self.target:
            status = "target reached"
        elif status is None and self.task.out_of_time:
            status = "time limit"
        elif status is None and self.target is not None:
            status = "target missed"
            message = f"{last}, short of the target {self.target:.3%}."
            warnings.warn(
                f"{message} Allow a larger count or more generators.", ConvergenceWarning, stacklevel=3
            )
        columns = None if layout.family.directions is None else self.task.columns(layout.family)[0]
        parts = Union(self.task.zonotopes(layout))
        return CoverResult(
            parts, last.coverage, last.error, status or "finished", history, columns, self.task.region
        )

    def _reached(self) -> bool:
        return self.record is not None and self.record.best.share >= self.goal

    def _extend_greedy(self, count: int, percent: float) -> None:
        each = percent / max(1, count - len(self.greedy))
        while len(self.greedy) < count and not self._reached():
            if self.record is not None and self.task.out_of_time:
                return
            added = greedy_step(self.greedy, self.task, self.measure, self.greedy_rng)
            if not len(added) and self.record is None:
                raise InfeasibleError(
                    "Found no zonotope of positive volume that meets the constraints in the region."
                )
            if not len(added):
                return
            self.greedy += added
            self._offer("greedy", Scored(self.greedy, self.measure.share(self.greedy)))
            self._tick(each)

    def _start(self, layout: Layout) -> Layout:
        """Return a greedy layout in the family that refinement works in."""
        task, family = self.task, layout.family
        if family is not task.family or family.homogeneous or not task.free_generators:
            return layout
        if not task.shared:
            return layout.freed(task.free_generators, self.rng)
        assert family.directions is not None
        spare = self.rng.normal(size=(task.free_generators - family.n_generators, family.dim))
        scales = np.hstack([layout.sizes, np.zeros((len(layout), len(spare)))])
        return Layout.of(Family.along(np.vstack([family.directions, spare])), layout.centers, scales)

    def _improve(self, start: Layout, count: int, part: float, percent: float) -> Scored:
        """Search with a part of the usual work, and return the best cover of ``count`` zonotopes."""
        budget = part * self.seconds * max(1.0, count / 8) ** 0.7
        best = Scored(start, 0.0)
        if not self.task.out_of_time:
            for stage, best, work in self.search.run(start, count, budget, self.rng):
                self._offer(stage, best)
                self._tick(percent * work / budget)
        return best

    def _trim(self) -> None:
        """While the goal is met, try to meet it with one zonotope fewer."""
        while self.seconds and self.record is not None and self._reached() and not self.task.out_of_time:
            layout = self.record.best.layout
            if len(layout) == 1:
                return
            start = self._start(self.search.without_weakest(layout))
            self._improve(start, len(start), 0.3 if self.target is None else 0.7, 5)
            if self.record.best.layout is layout:
                return

    def _offer(self, stage: str, scored: Scored) -> None:
        """Keep a cover that covers more or, where both meet the goal, that has fewer zonotopes."""

        def rank(scored: Scored) -> tuple[int, float]:
            return -len(scored.layout) if scored.share >= self.goal else -MAX_COUNT - 1, scored.share

        if not len(scored.layout):
            return
        history = () if self.record is None else self.record.history
        extends = stage == "greedy" and all(step.stage == "greedy" for step in history)
        if self.record is not None and not extends and rank(scored) <= rank(self.record.best):
            return
        layout = scored.layout.tidied()
        coverage, error = self.measure.report(layout)
        if stage == "greedy":
            self.greedy_coverage = coverage
        elif coverage < min(self.greedy_coverage, self.target or _COVERED):
            return  # the gain was within the sample's noise
        step = CoverStep(stage, len(layout), coverage, error, time.time() - self.began)
        self.record = _Record(Scored(layout, scored.share), (*history, step))

    def _tick(self, percent: float) -> None:
        before, self.done = self.done, min(99.0, self.done + percent)
        self.advance(int(self.done) - int(before))
