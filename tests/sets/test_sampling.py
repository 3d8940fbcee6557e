import numpy as np
import pytest

import zonodl as zd

HEXAGON = zd.Zonotope([0, 0], [[1, 0, 1], [0, 1, 1]])


@pytest.mark.parametrize(
    ("region", "share"),
    [
        (HEXAGON, 1 / 3),
        (HEXAGON.to_polytope(), 1 / 3),
        (HEXAGON & zd.Box([0, -9], [9, 9]), 2 / 3),
        (zd.Box([-1, -3], [1, 1]), 1 / 8),
        (zd.Ellipsoid([0, 0], np.diag([1, 9])), 1 / 4),
        (zd.Box([0, 0], [2, 2]) | zd.Box([-1, -1], [1, 1]), 4 / 7),
        (zd.Polytope.from_vertices([[-1, -1], [3, 3]]), 3 / 4),
    ],
)
def test_share_of_the_first_quadrant(region, share):
    points = region.sample(20_000, seed=0)
    assert region.contains(points).all()
    assert (points > 0).all(axis=1).mean() == pytest.approx(share, abs=0.012)
    np.testing.assert_array_equal(region.sample(5, seed=1), region.sample(5, seed=1))


def test_markov_chains_reach_the_uniform_law():
    n = 12
    simplex = zd.Polytope([*-np.eye(n), np.ones(n)], [*np.zeros(n), 1]).sample(1000, seed=0)
    assert (simplex.sum(axis=1) ** n).mean() == pytest.approx(
        0.5, abs=0.03
    )  # the share of volume below a point
    Z = zd.Zonotope(np.zeros(6), np.random.default_rng(0).normal(size=(6, 40)))
    points = Z.sample(1000, seed=0)
    assert Z.contains(points).all()
    assert (0.9 * Z).contains(points).mean() == pytest.approx(0.9**6, abs=0.05)


def test_volume_estimate_of_a_polytope():
    estimate = zd.Polytope([*-np.eye(4), np.ones(4)], [0, 0, 0, 0, 1]).estimate_volume(rtol=0.03)
    assert abs(estimate.log_volume + np.log(24)) <= 2 * estimate.error <= 0.06


def test_too_many_points_are_refused_at_once():
    with pytest.raises(zd.LimitError, match="125,000,000"):
        zd.Box([0, 0], [1, 1]).sample(10**11)
