import cvxpy as cp
import numpy as np
import pytest

import zonodl as zd

CONVEX = [
    zd.Box([-1, 0], [2, 3]),
    zd.Polytope.from_vertices([[0, 0], [3, 1], [1, 4]]),
    zd.Zonotope([1, -2], [[1, 0, 1], [0, 1, 2]]),
    zd.Zonotope([5, 5], np.zeros((2, 0))),
    zd.ConstrainedZonotope([-4, 0], [[1, 0, 1], [0, 1, -1]], [[1, 1, 1]], [0.5]),
    zd.Ellipsoid([6, -1], [[2, 1], [1, 3]]),
    zd.Ellipsoid([0, 7], [[1, 1], [1, 1]]),
]
DIRECTIONS = np.random.default_rng(0).normal(size=(5, 2))


def supports(S):
    """Push each row of a trajectory as far as it goes in its own direction."""
    x = cp.Variable(DIRECTIONS.shape)
    zd.Problem(cp.Maximize(cp.sum(cp.multiply(DIRECTIONS, x))), zd.member(x, S)).solve()
    return (DIRECTIONS * x.value).sum(axis=1)


@pytest.mark.parametrize("S", CONVEX)
def test_points_reach_the_support_and_no_further(S):
    np.testing.assert_allclose(supports(S), S.support(DIRECTIONS), atol=1e-7)
    x = cp.Variable(2)
    assert zd.Problem(cp.Maximize(x[0]), zd.member([x[0], x[1]], S)).solve() == pytest.approx(
        S.support([1, 0])
    )


@pytest.mark.parametrize("S", CONVEX)
def test_scaled_moved_mapped_and_summed(S):
    M, factor, shift = (
        np.array([[1, 2], [0, -1]]),
        cp.Parameter(nonneg=True, value=2),
        cp.Parameter(2, value=[1, 3]),
    )
    expected = 2 * S.support(DIRECTIONS @ M) + DIRECTIONS @ M @ [1, 3] + CONVEX[1].support(DIRECTIONS)
    np.testing.assert_allclose(supports(M @ (S * factor + shift) + CONVEX[1]), expected, atol=1e-6)


@pytest.mark.parametrize("parts", [CONVEX[:5], CONVEX])
def test_union_reaches_its_furthest_part(parts):
    expected = np.max([S.support(DIRECTIONS) for S in parts], axis=0)
    np.testing.assert_allclose(supports(zd.Union(parts)), expected, atol=1e-4)


@pytest.mark.parametrize("distance", [0, 1e6])
def test_a_trajectory_keeps_out_of_the_gap_in_a_union(distance):
    rooms = zd.Union([zd.Box([distance], [distance + 1]), zd.Box([distance + 3], [distance + 4])])
    x = cp.Variable(5)
    wanted = distance + np.array([-1, 0.5, 1.9, 2.1, 9])
    zd.Problem(cp.Minimize(cp.norm1(x - wanted)), zd.member(x, rooms)).solve()
    np.testing.assert_allclose(x.value - distance, [0, 0.5, 1, 3, 4], atol=1e-6)


def test_a_hull_of_points_needs_no_facets():
    random = np.random.default_rng(0)
    corners, directions = 5 + random.normal(size=(200, 12)), random.normal(size=(3, 12))
    x, factor = cp.Variable((3, 12)), cp.Variable()
    inside = zd.member(x, zd.Polytope.from_vertices(corners) * factor)
    value = zd.Problem(cp.Maximize(cp.sum(cp.multiply(directions, x))), [inside, factor == 2]).solve()
    assert value == pytest.approx(2 * (directions @ corners.T).max(axis=1).sum())


def test_smallest_box_around_points():
    Z = zd.ZonotopeVariable(np.eye(2))
    zd.Problem(cp.Minimize(cp.sum(Z.scales)), zd.member([[0, 0], [4, 1], [2, -1]], Z)).solve()
    np.testing.assert_allclose([Z.center.value, Z.scales.value], [[2, 0], [2, 1]], atol=1e-7)


def test_mistakes_name_their_cause():
    with pytest.raises(ValueError, match=r"x\.T"):
        zd.member(cp.Variable((2, 5)), CONVEX[0])
    with pytest.raises(ValueError, match="Part 1 of the union is unbounded"):
        zd.member(cp.Variable(2), zd.Union([CONVEX[0], zd.Polytope([[1, 0]], [0])]))
