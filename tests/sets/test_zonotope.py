import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

import zonodl as zd


def random_zonotope(n, count, seed=0):
    rng = np.random.default_rng(seed)
    return zd.Zonotope(rng.normal(size=n), rng.normal(size=(n, count)))


def test_flat_zonotope_gives_a_witness():
    Z, P = zd.Zonotope([0, 0], [[1, 2], [1, 2]]), zd.Polytope.from_vertices([[0, 0], [1, 1], [0.5, -0.5]])
    assert not P <= Z
    assert P.point_outside(Z).tolist() == [0.5, -0.5]


def test_parallel_generators():
    Z = zd.Zonotope([0, 0, 0], np.hstack([np.eye(3), 2 * np.eye(3)]))
    assert (len(Z.to_polytope().A), len(Z.vertices()), Z.minimal().n_generators) == (6, 8, 3)
    assert zd.Box([-3, -3, -3], 3) <= Z
    assert Z.volume() == pytest.approx(216)


def test_face_counts_of_the_permutohedron():
    pairs = [np.eye(6)[i] - np.eye(6)[j] for i, j in itertools.combinations(range(6), 2)]
    Z = zd.Zonotope(np.zeros(6), np.transpose(pairs))
    assert (len(Z.vertices()), len(Z.to_polytope().A)) == (720, 62 + 2)


def test_vertices_without_listing_corners():
    assert len(random_zonotope(3, 80).vertices()) == 80 * 79 + 2
    for convert in (random_zonotope(10, 60).vertices, random_zonotope(10, 60).to_polytope):
        with pytest.raises(zd.LimitError):
            convert()


@pytest.mark.parametrize(("n", "count"), [(2, 300), (6, 30), (15, 40)])
def test_membership_is_sharp_at_the_boundary(n, count, make_view):
    rng = np.random.default_rng(n)
    G, view = rng.normal(size=(n, count)) * 0.9 ** np.arange(count), make_view(n, rng)
    rays = rng.normal(size=(3, n))
    bounds, cost = [(-1, 1)] * count + [(0, None)], -np.eye(count + 1)[-1]
    reach = [
        linprog(cost, A_eq=np.column_stack([G, -ray]), b_eq=np.zeros(n), bounds=bounds).x[-1] for ray in rays
    ]
    boundary = np.vstack([rays * np.c_[reach], np.sign(rays @ G) @ G.T])
    Z = zd.Zonotope(view.shift, view.matrix @ G)
    assert Z.contains(view.forth(boundary * [[[0.5]], [[1 - 1e-9]]]).reshape(-1, n)).all()
    assert not Z.contains(view.forth(boundary * [[[1 + 1e-5]], [[2]]]).reshape(-1, n)).any()


@pytest.mark.parametrize("method", ["girard", "combastel", "pca"])
@pytest.mark.parametrize("order", [1, 2.5])
def test_reductions_bracket_the_set(method, order):
    Z, D = random_zonotope(4, 25), np.random.default_rng(1).normal(size=(500, 4))
    inner, outer = Z.reduce_inner(order), Z.reduce_outer(order, method=method)
    assert inner.n_generators == outer.n_generators == 4 * order
    assert (inner.support(D) <= Z.support(D) + 1e-12).all()
    assert (Z.support(D) <= outer.support(D) + 1e-12).all()
    assert inner <= Z <= outer
    longest = np.argsort(-np.linalg.norm(Z.generators, axis=0))[: inner.n_generators]
    assert inner.volume() > 5 * zd.Zonotope(Z.center, Z.generators[:, longest]).volume()


def test_girard_by_hand():
    Z = zd.Zonotope([0, 0], [[3, 1, 0.5, 0], [3, 0.1, -0.5, 2]]).reduce_outer(1.5)
    np.testing.assert_allclose(Z.generators, [[3, 1.5, 0], [3, 0, 2.6]])


def test_inclusion_past_the_facet_limit_is_proved_refuted_or_undecided():
    Z = random_zonotope(12, 40)
    Z -= Z.center
    assert Z.reduce_inner(1) <= Z
    witness = Z.point_outside(0.99 * Z)
    assert witness in Z
    assert witness not in 0.99 * Z
    radius = 0.8 * Z.support(np.linalg.svd(Z.generators)[0][:, -1])
    with pytest.raises(zd.UndecidedError):
        zd.Ellipsoid(Z.center, 0.6 * radius**2 * np.eye(12)).point_outside(Z)


@pytest.mark.parametrize("seed", range(6))
def test_facets_of_a_constrained_zonotope_in_four_dimensions(seed, brute):
    rng = np.random.default_rng(seed)
    G, E = rng.integers(-2, 3, (4, 7)), rng.integers(-1, 2, (2, 7))
    f = E @ rng.integers(-1, 2, 7)  # the plane may only touch the cube
    cube = brute.vertices(np.vstack([np.eye(7), -np.eye(7), E, -E]), np.r_[np.ones(14), f, -f])
    P = zd.ConstrainedZonotope(np.full(4, 1e3), G, E, f).to_polytope()
    brute.assert_same(P.vertices() - 1e3, brute.extreme(cube @ G.T))
    assert len(P.A) == len(brute.rows(cube @ G.T)[0])
