import numpy as np
import pytest

import zonodl as zd

DISC = zd.Ellipsoid([0, 0], np.eye(2))


def test_by_hand():
    E = zd.Ellipsoid([1, 0, 0], np.diag([25, 9, 4]))
    assert E.volume() == pytest.approx(40 * np.pi)
    assert (E.support([0, 4, 0]), E.distance([1, 0, 5]), E.chebyshev_ball().radius) == pytest.approx(
        (12, 3, 2)
    )
    np.testing.assert_allclose(E.root, np.diag([5, 3, 2]), atol=1e-12)
    np.testing.assert_allclose(E.slice(0, 4).shape, 0.64 * np.diag([9, 4]), atol=1e-12)
    np.testing.assert_allclose(E.project([2, 0]).shape, np.diag([4, 25]), atol=1e-12)
    assert E.slice(0, 6.1).is_empty()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_membership_and_sums_in_any_coordinates(rank, make_view):
    rng = np.random.default_rng(rank)
    L, view = rng.normal(size=(3, 3)), make_view(3, rng)
    E = zd.Ellipsoid.from_factor(view.shift, view.matrix @ L[:, :rank])
    sphere = rng.normal(size=(50, rank))
    boundary = sphere / np.linalg.norm(sphere, axis=1, keepdims=True) @ L[:, :rank].T
    assert E.affine_dim() == rank
    assert E.contains(view.forth(boundary)).all()
    assert not E.contains(view.forth(1.00001 * boundary)).any()
    assert E.contains(view.forth(1e-4 * L[:, 2])) == (rank == 3)
    F, D = (
        zd.Ellipsoid.from_factor(np.zeros(3), view.matrix @ L.T[:, :2]),
        rng.normal(size=(200, 3)) @ view.inverse,
    )
    exact = E.support(D) + F.support(D)
    assert (E.inner_sum(F).support(D) <= exact + 1e-7).all()
    assert (exact <= E.outer_sum(F).support(D) + 1e-7).all()


def test_sums_of_similar_ellipsoids_are_exact():
    assert DISC.inner_sum(2 * DISC) == 3 * DISC == DISC.outer_sum(2 * DISC)


def test_outer_intersection_of_two_discs():
    lens = DISC.outer_intersection(DISC + np.array([1.2, 0]))
    np.testing.assert_allclose([*lens.center, *lens.shape.diagonal()], [0.6, 0, 0.64, 0.64], atol=1e-4)
    assert DISC.outer_intersection(DISC + np.array([2.1, 0])).is_empty()


def test_inclusion_is_exact_at_tangency():
    # An ellipse with semi-axes 0.3 and 0.6 at (t, 0) reaches sqrt(0.36 + t^2 * 4 / 3) while t <= 0.9.
    ellipse, touch = zd.Ellipsoid([0, 0], np.diag([0.09, 0.36])), np.array([0.48**0.5, 0])
    assert ellipse + touch <= DISC
    assert (ellipse + 1.000001 * touch).point_outside(DISC) not in DISC
    square = zd.Box([-1, -1], [1, 1])
    assert DISC <= square <= 2**0.5 * DISC
    assert not square <= 1.4142 * DISC
    assert zd.Box([-1, -1], [0, 1]) | zd.Box([0, -1], [1, 1]) >= DISC
    assert not zd.Box([-1, -1], [0, 1]) | zd.Box([1e-6, -1], [1, 1]) >= DISC


def test_inexact_operations_name_the_alternatives():
    for operation in (DISC.vertices, (DISC + DISC).volume, lambda: DISC & zd.Box([0, 0], [1, 1])):
        with pytest.raises(TypeError, match="outer_polytope"):
            operation()
    directions = [[1, 0], [0, 1], [-1, 0], [0, -1]]
    assert (
        DISC.inner_polytope(directions).volume(),
        DISC.outer_polytope(directions).volume(),
    ) == pytest.approx((2, 4))
