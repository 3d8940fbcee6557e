"""Oversized input is refused before any work is done."""

import cvxpy as cp
import numpy as np
import pytest

import zonodl as zd
from zonodl._core.parallel import parallel_map
from zonodl._core.tables import read_table

INTERVAL = zd.Box([-1], [1])
HUGE = 10**10
WIDE = np.random.default_rng(0).normal(size=(4, 50_000))
RECORD = np.random.default_rng(0).normal(size=(60, 1))


@pytest.mark.parametrize(
    "oversized",
    [
        lambda: zd.volume_root(zd.ZonotopeVariable(np.random.default_rng(0).normal(size=(2, 50_000)))),
        lambda: zd.inscribe(zd.Box([0, 0, 0], [1, 1, 1]), np.random.default_rng(0).normal(size=(3, 50_000))),
        lambda: zd.control.MPC([[1]], [[1]], 1, 1, INTERVAL, INTERVAL, horizon=10**8),
        lambda: zd.Polytope.empty(10**10),
        lambda: zd.Union([], dim=10**10),
        lambda: zd.Box(np.zeros(100_000), np.ones(100_000)).to_polytope(),
        lambda: zd.Box(np.zeros(100_000), np.ones(100_000)).to_zonotope(),
        lambda: zd.sparse.KSVD(10**8, 2).fit(np.eye(5)),
        lambda: zd.EllipsoidVariable(HUGE),
        lambda: zd.compile(cp.Problem(cp.Minimize(cp.sum(cp.Variable(10**9))))),
        lambda: zd.control.controllable_set([[1]], [[1]], INTERVAL, steps=HUGE),
        lambda: zd.control.residual_thresholds([[0.5]], [[1]], [[0.1]], INTERVAL, INTERVAL).bounds(HUGE),
        lambda: zd.control.low_order_rpi([[0.5]], INTERVAL, generators=WIDE[:1]),
        lambda: zd.cover(zd.Box(WIDE[0], WIDE[0] + 1), 2),
        lambda: zd.inscribe(zd.Box(WIDE[0], WIDE[0] + 1)),
        lambda: zd.enclose(WIDE),
        lambda: zd.enclose(np.eye(4), WIDE),
        lambda: zd.coverage.refinement_program(INTERVAL, [INTERVAL.to_zonotope()] * 50_000),
        lambda: zd.sparse.laplacian_problem(WIDE.T, 1, 1),
        lambda: zd.diagnosis.place_sensors(WIDE, [0, 0, 1, 1], 2, method="joint"),
        lambda: zd.diagnosis.PlacementRules(HUGE, 2),
        lambda: zd.diagnosis.FaultLocator("dictionary", atoms_per_fault=HUGE).fit(RECORD, [0, 1] * 30),
        lambda: zd.annealing.AnnealingClusterer(2, divergence="mahalanobis").fit(WIDE),
        lambda: zd.annealing.Scattering((4, 4), n_angles=40_000, order=1).fit(WIDE[:, :16]),
        lambda: zd.annealing.SwitchedSystem(n_modes=1).fit(RECORD).simulate([0], HUGE),
        lambda: zd.annealing.QLearner().learn(pytest.importorskip("gymnasium").make("CartPole-v1"), HUGE),
        lambda: zd.water.hanoi().pressures(hours=np.linspace(0, 8000, 10**6)),
        lambda: zd.bench.suite("lasso", seeds=range(HUGE)),
        lambda: zd.bench.suite("lasso", sizes=range(10, HUGE)),
        lambda: list(parallel_map(abs, [1], n_jobs=2000, prefer="threads")),
    ],
)
def test_counts_past_a_limit_are_refused(oversized):
    with pytest.raises(zd.LimitError, match="past the limit"):
        oversized()


def test_a_large_polytope_well_inside_a_zonotope_is_settled_by_a_box_around_it():
    random = np.random.default_rng(0)
    zonotope = zd.Zonotope(np.zeros(30), random.normal(size=(30, 90)))
    assert zd.Polytope(random.normal(size=(300, 30)), np.full(300, 0.1)) <= zonotope


@pytest.mark.parametrize(
    "read", [lambda path: zd.water.Network(path), lambda path: zd.bench.load(path), read_table, zd.load]
)
def test_oversized_files_are_refused_unread(tmp_path, read):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(zd.LimitError, match=r"huge\.json is larger than"):
        read(tmp_path / "huge.json")


@pytest.mark.parametrize("suffix", ["json", "npz", "mat"])
def test_a_set_too_large_to_load_is_not_saved(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"set.{suffix}"
    zd.save(INTERVAL, path)
    monkeypatch.setattr("zonodl.sets._files._SIZE_LIMIT", 5000)
    with pytest.raises(zd.LimitError, match="a set file may have"):
        zd.save(zd.Box(np.zeros(1000), np.ones(1000)), path)
    assert zd.load(path) == INTERVAL
