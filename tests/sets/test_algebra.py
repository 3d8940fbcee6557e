"""Each operation on each pair of classes agrees with brute force, in any coordinates."""

import itertools

import numpy as np
import pytest

import zonodl as zd

KINDS = ["zonotope", "constrained", "hull", "rows", "box"]
SQUARE = zd.Box([-1, -1], [1, 1])


@pytest.mark.parametrize("kind", KINDS)
def test_queries_do_not_depend_on_the_coordinates(kind, make_set, make_view, brute):
    for n in (1, 2, 3, 4):
        rng = np.random.default_rng([n, KINDS.index(kind)])
        (build, V), view = make_set(kind, n, rng), make_view(n, rng)
        S, (A, b) = build(view), brute.rows(V)
        brute.assert_same(view.back(S.vertices()), V)
        brute.assert_same(view.back(zd.Polytope(S.to_polytope().A, S.to_polytope().b).vertices()), V)
        assert S.affine_dim() == (np.linalg.matrix_rank(V - V[0], 1e-8) if len(V) else -1)
        assert S.volume() / abs(np.linalg.det(view.matrix)) == pytest.approx(brute.volume(V), rel=1e-6)
        X = rng.integers(-4, 5, (40, n)) / 2
        np.testing.assert_array_equal(S.contains(view.forth(X)), (b + 1e-9 >= X @ A.T).all(axis=1))
        D = X @ view.inverse
        np.testing.assert_allclose(
            S.support(D) - D @ view.shift, (V @ X.T).max(axis=0, initial=-np.inf), atol=1e-6
        )


@pytest.mark.parametrize("first", KINDS)
def test_operations_on_pairs(first, make_set, make_view, brute):
    for second in KINDS:
        rng = np.random.default_rng([KINDS.index(first), KINDS.index(second)])
        n = int(rng.choice([1, 2, 2, 3]))
        (f, V), (g, W), view = make_set(first, n, rng), make_set(second, n, rng), make_view(n, rng)
        S, T, centred = f(view), g(view), g(view.unshifted())
        (A, b), (C, d) = brute.rows(V), brute.rows(W)
        common = brute.vertices(np.vstack([A, C]), np.append(b, d))
        results = [
            (S + centred, brute.extreme((V[:, None] + W).reshape(-1, n))),
            (S & T, common),
            (S.convex_hull(T), brute.extreme(np.vstack([V, W]))),
        ]
        if len(W):
            results += [
                (S - centred / 2, brute.vertices(A, b - (W @ A.T).max(axis=0) / 2)),
                (S + centred - centred, V),
            ]
        for result, expected in results:
            brute.assert_same(view.back(result.vertices()), expected)
        witness = S.point_outside(T)
        assert (witness is None) == (d + 1e-9 >= V @ C.T).all()
        assert witness is None or (witness in S and witness not in T)
        assert (S & T) <= S <= S.difference(T) | T
        unit, rest = abs(np.linalg.det(view.matrix)), brute.volume(V) - brute.volume(common)
        assert S.difference(T).volume() / unit == pytest.approx(rest, abs=1e-5)
        assert (S | T).volume() / unit == pytest.approx(rest + brute.volume(W), abs=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_images_sections_and_products(kind, make_set, make_view, brute):
    rng = np.random.default_rng(KINDS.index(kind))
    (build, V), view = make_set(kind, 3, rng), make_view(3, rng).unshifted()
    S, (A, b) = build(view), brute.rows(V)
    for rows in (1, 2, 3, 4):
        M = rng.integers(-1, 2, (rows, 3))
        image = ((M @ view.inverse) @ S).vertices()
        np.testing.assert_allclose((image @ M).max(axis=0), (V @ M.T @ M).max(axis=0), atol=1e-6)
    brute.assert_same(S.preimage(view.matrix[:, :2]).vertices(), brute.vertices(A[:, :2], b))
    product = S.cartesian_product(zd.Box(2, 5))
    assert product.volume() == pytest.approx(3 * S.volume())
    assert product.slice(3, 4) == S == product.project([0, 1, 2])


@pytest.mark.parametrize("kind", KINDS)
def test_closest_point_meets_the_optimality_condition(kind, make_set, plain_view):
    rng = np.random.default_rng(7)
    build, V = make_set(kind, 3, rng)
    S, X = build(plain_view), 6 * rng.normal(size=(10, 3))
    closest = S.closest_point(X)
    assert S.contains(closest).all()
    assert np.einsum("ij,ikj->ik", X - closest, V - closest[:, None]).max() <= 1e-9
    np.testing.assert_allclose(S.distance(X), np.linalg.norm(X - closest, axis=1))


def test_result_classes():
    Z, P = SQUARE.to_zonotope(), SQUARE.to_polytope()
    assert [type(S) for S in (SQUARE + SQUARE, SQUARE & SQUARE, SQUARE - Z, -2 * SQUARE)] == [zd.Box] * 4
    assert [type(S) for S in (SQUARE + Z, np.eye(2) @ SQUARE, sum([Z, Z]), np.ones(2) + Z)] == [
        zd.Zonotope
    ] * 4
    assert [type(S) for S in (P + Z, Z - Z, P & SQUARE)] == [zd.Polytope] * 3
    assert [type(S) for S in (Z & Z, P & Z, (Z & Z) + P)] == [zd.ConstrainedZonotope] * 3


def test_empty_sets_are_ordinary_values():
    Z = SQUARE.to_zonotope()
    empties = [zd.Polytope.empty(2), zd.Box([1, 0], [0, 1]), Z & (Z + np.array([5, 0])), zd.Union([], dim=2)]
    for S, T in itertools.product(empties, [SQUARE, Z, SQUARE.to_polytope(), SQUARE | Z]):
        assert all(R.is_empty() for R in (S + T, T + S, S & T, S - T, 0 * S, S.project(0), S.bounding_box()))
        assert S <= T
        assert not T <= S
        assert not (T - S).is_bounded()
        assert (S.volume(), S.support([1, 0]), S.distance([0, 0]), S.vertices().shape) == (
            0,
            -np.inf,
            np.inf,
            (0, 2),
        )


def test_erosion_of_a_union_crosses_the_seam():
    halves = zd.Box([0, 0], [2, 3]) | zd.Box([2, 0], [4, 3]) | zd.Box([0, 3], [3, 6])
    assert halves - SQUARE == zd.Box([1, 1], [3, 2]) | zd.Box([1, 1], [2, 5])


def test_union_volume_counts_overlaps_once():
    cubes = zd.Union(zd.Box(np.zeros(4), 2) + np.full(4, shift) for shift in (0, 1, 1, 10))
    assert cubes.volume() == pytest.approx(47)
    estimate = cubes.estimate_volume(rtol=0.02)
    assert abs(estimate.log_volume - np.log(47)) <= 2 * estimate.error <= 0.04
    disc, ball = zd.Ellipsoid([0, 0], np.eye(2)), zd.Ellipsoid([0, 0, 0], np.eye(3))
    assert (disc | zd.Box([0, 0], [2, 2])).volume() == pytest.approx(4 + 0.75 * np.pi, rel=1e-9)
    with pytest.raises(TypeError, match="estimate_volume"):
        (ball | 2 * ball).volume()


def test_cvxpy_expressions_are_not_points():
    import cvxpy as cp

    with pytest.raises(TypeError, match=r"zd\.member"):
        assert cp.Variable(2) in SQUARE
    with pytest.raises(TypeError, match=r"zd\.member"):
        SQUARE.contains([cp.Variable(), 0])
    assert SQUARE.__add__(object()) is SQUARE.__le__(object()) is NotImplemented


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: zd.Polytope([[1, np.nan]], [1]), "A holds NaN"),
        (lambda: zd.Polytope(np.eye(3), [1, 2]), "one per row"),
        (lambda: zd.Zonotope([0, 0], np.ones((3, 2))), "one column per generator"),
        (lambda: zd.Box([0, 0], [1, 1, 1]), "must agree"),
        (lambda: zd.Ellipsoid([0, 0], [[1, 2], [2, 1]]), "negative eigenvalue"),
        (lambda: zd.ConstrainedZonotope([0], [[1, 1]], [[1, 1, 1]], [0]), "one column per generator"),
        (lambda: zd.Union([]), "dim="),
        (lambda: SQUARE + zd.Box(0, 1), "2 and 1 dimensions"),
        (lambda: SQUARE.contains(np.zeros((2, 5))), "one per row"),
        (lambda: SQUARE.project([0, 2]), "indices from 0 to 1"),
        (lambda: zd.Box(0, np.inf).sample(1), "unbounded"),
        (lambda: SQUARE.lower.__setitem__(0, 5), "read-only"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_far_zonotope_fits_in_itself_at_one_place(brute):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        Z, point = zd.Zonotope(np.zeros(3), rng.normal(size=(3, 4))), 1e6 * rng.normal(size=(1, 3))
        brute.assert_same((zd.Polytope.from_vertices(point) + Z - Z).vertices(), point)


def test_scattered_union_agrees_with_its_members():
    rng = np.random.default_rng(0)
    lower = rng.integers(0, 9, (2, 12, 2))
    S, T = (zd.Union([zd.Box(corner, corner + 1).to_polytope() for corner in side]) for side in lower)
    points = rng.integers(-2, 22, (200, 2)) / 2  # many lie where squares only touch
    np.testing.assert_array_equal((S & T).contains(points), S.contains(points) & T.contains(points))
    gaps = points[:, None] - points[:, None].clip(lower[0], lower[0] + 1)
    np.testing.assert_allclose(S.distance(points), np.linalg.norm(gaps, axis=2).min(axis=1), atol=1e-12)
    cells = [set(map(tuple, side)) for side in lower]
    assert S.difference(T).volume() == pytest.approx(len(cells[0] - cells[1]))


def test_to_constrained_keeps_the_set():
    triangle = zd.Polytope.from_vertices([[0, 0], [2, 0], [0, 1]])
    for region in (SQUARE, triangle, zd.Polytope(triangle.A, triangle.b), zd.Box([1, 1], [0, 0])):
        assert isinstance(region.to_constrained(), zd.ConstrainedZonotope)
        assert region.to_constrained() == region
    with pytest.raises(ValueError, match="unbounded"):
        zd.Polytope([[1, 0]], [1]).to_constrained()


def test_product_and_preimage_need_no_facets_where_those_are_too_many():
    rng = np.random.default_rng(0)
    G, points, M, d = (rng.normal(size=shape) for shape in [(10, 100), (60, 30), (30, 30), 30])
    both = zd.Zonotope(np.zeros(10), G).cartesian_product(SQUARE.to_polytope())
    assert both.support(d[:12]) == pytest.approx(np.abs(d[:10] @ G).sum() + np.abs(d[10:12]).sum())
    back = zd.Polytope.from_vertices(points).preimage(M, d)
    assert back.support(d) == pytest.approx((d @ np.linalg.solve(M, (points - d).T)).max())


def test_eroded_union_of_cubes_is_where_a_small_cube_fits():
    rng = np.random.default_rng(0)
    cubes = zd.Union([zd.Box(corner, corner + 1) for corner in rng.integers(0, 3, (14, 3))])
    points, small = rng.uniform(0, 3, (500, 3)), zd.Box(np.full(3, -0.2), 0.2)
    fits = np.all([cubes.contains(points + corner) for corner in small.vertices()], axis=0)
    np.testing.assert_array_equal((cubes - small).contains(points), fits)
