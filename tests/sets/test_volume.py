import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import special_ortho_group

import zonodl as zd
from zonodl import LimitError
from zonodl.sets._volume import log_zonotope_volume, volume_shares, zonotope_volume
from zonodl.sets._volume_estimate import estimate_volume, sampled_volume_shares


def terms(G):
    subsets = np.array(list(combinations(range(G.shape[1]), len(G))))
    return subsets, 2 ** len(G) * np.abs(np.linalg.det(G[:, subsets].transpose(1, 0, 2)))


def permutohedron(n):
    """Its volume is 2^n times the number of spanning trees of the complete graph."""
    points = np.eye(n, n + 1)
    G = np.array([points[:, i] - points[:, j] for i, j in combinations(range(n + 1), 2)]).T
    return G, n * math.log(2) + (n - 1) * math.log(n + 1)


def decaying(seed, n=6, steps=11):
    random = np.random.default_rng(seed)
    A = random.normal(size=(n, n))
    A *= 0.6 / np.abs(np.linalg.eigvals(A)).max()
    B = random.normal(size=(n, 2))
    return np.hstack([np.linalg.matrix_power(A, i) @ B for i in range(steps)])


@pytest.mark.parametrize(
    "shape", [(1, 4), (2, 2), (2, 5), (2, 400), (3, 4), (3, 30), (4, 6), (5, 12), (7, 15), (9, 12)]
)
@pytest.mark.parametrize("degenerate", [False, True])
def test_volume_is_the_sum_of_determinants(shape, degenerate):
    random = np.random.default_rng(shape)
    G = random.integers(-1, 2, shape).astype(float) if degenerate else random.normal(size=shape)
    assert zonotope_volume(G) == pytest.approx(terms(G)[1].sum(), rel=1e-11, abs=1e-9)


@pytest.mark.parametrize("n", [2, 3, 5, 7])
def test_permutohedron_counts_spanning_trees(n):
    G, expected = permutohedron(n)
    assert log_zonotope_volume(G) == pytest.approx(expected, abs=1e-12)


def test_many_generators_in_space_match_their_merged_directions():
    random = np.random.default_rng(0)
    G, weights = random.normal(size=(3, 8)), random.uniform(-1, 1, (8, 60))
    repeated = random.permutation((G[:, :, None] * weights).reshape(3, -1), axis=1)
    assert zonotope_volume(repeated) == pytest.approx(
        terms(G * np.abs(weights).sum(axis=1))[1].sum(), rel=1e-11
    )


def test_volume_follows_rotation_and_units():
    G, units = np.random.default_rng(1).normal(size=(4, 9)), np.array([1e-150, 1e7, 1e-170, 3.0])
    moved = units[:, None] * (special_ortho_group.rvs(4, random_state=1) @ G)
    assert log_zonotope_volume(moved) == pytest.approx(
        log_zonotope_volume(G) + np.log(units).sum(), abs=1e-11
    )


def test_tiny_generators_still_give_volume():
    G = np.array([[1, 1e-20, 2e-20], [1, -1e-20, 5e-20]])
    exact = [[Fraction(entry) for entry in column] for column in G.T]
    expected = 4 * sum(abs(a[0] * b[1] - a[1] * b[0]) for a, b in combinations(exact, 2))
    assert zonotope_volume(G) == pytest.approx(float(expected), rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(10))
def test_flat_zonotopes_have_no_volume(seed):
    G = special_ortho_group.rvs(4, random_state=seed)[:, :3] @ np.random.default_rng(seed).normal(size=(3, 9))
    assert zonotope_volume(G) == 0
    assert estimate_volume(G).log_volume == -math.inf


def test_few_spare_generators_are_cheap_in_any_dimension():
    G = np.hstack([np.eye(150), np.ones((150, 2))])
    assert log_zonotope_volume(G) == pytest.approx(150 * math.log(2) + math.log(1 + 2 * 150))


def test_exact_volume_refuses_what_it_cannot_finish():
    with pytest.raises(LimitError, match="estimate_volume"):
        zonotope_volume(np.random.default_rng(0).normal(size=(20, 100)))


@pytest.mark.parametrize("shape", [(2, 6), (3, 3), (4, 9), (7, 20)])
def test_shares_are_the_derivatives_of_the_sum(shape):
    G = np.random.default_rng(2).normal(size=shape) * np.geomspace(1, 1e-3, shape[1])
    subsets, volumes = terms(G)
    holds = np.zeros((len(subsets), shape[1]))
    np.put_along_axis(holds, subsets, 1, axis=1)
    expected = holds.T @ (holds * volumes[:, None]) / volumes.sum()
    shares = volume_shares(G)
    np.testing.assert_allclose(shares.pairs + np.diag(shares.singles), expected, rtol=1e-8)


def test_sampled_shares_are_accurate_even_for_tiny_generators():
    G = np.random.default_rng(3).normal(size=(6, 16))
    G[:, 0] *= 1e-9
    np.testing.assert_allclose(
        sampled_volume_shares(G, 20_000, 0).singles, volume_shares(G).singles, rtol=0.04
    )


def test_estimate_reaches_the_permutohedron_in_twenty_dimensions():
    G, expected = permutohedron(20)
    estimate = estimate_volume(G, rtol=0.02, seed=0)
    assert estimate.converged
    assert estimate.error <= 0.02
    assert abs(estimate.log_volume - expected) <= 2 * estimate.error
    assert estimate == estimate_volume(G, rtol=0.02, seed=0)


@pytest.mark.parametrize(
    "make", [decaying, lambda seed: np.random.default_rng(seed).standard_cauchy((5, 14))]
)
def test_error_bar_holds_the_volume_nineteen_times_in_twenty(make):
    estimates = [(estimate_volume(make(seed), rtol=0.02, seed=seed), make(seed)) for seed in range(300)]
    hits = [abs(estimate.log_volume - log_zonotope_volume(G)) <= estimate.error for estimate, G in estimates]
    assert 0.91 <= np.mean(hits) <= 0.99


@pytest.mark.parametrize("rtol", [0, -1, math.nan])
def test_estimate_needs_a_positive_tolerance(rtol):
    with pytest.raises(ValueError, match="rtol"):
        zd.Zonotope(np.zeros(3), np.eye(3)).estimate_volume(rtol=rtol)


@pytest.mark.parametrize("length", [1e-3, 1e-5])
def test_the_interval_allows_for_generators_too_short_to_be_drawn(length):
    G = np.hstack([np.eye(6), length * np.random.default_rng(0).normal(size=(6, 6))])
    exact = log_zonotope_volume(G)
    estimates = [estimate_volume(G, seed=seed) for seed in range(100)]
    assert sum(abs(each.log_volume - exact) <= each.error for each in estimates) >= 92
