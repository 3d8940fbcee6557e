import itertools
import pickle

import numpy as np
import pytest
from scipy.special import xlogy
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from zonodl._core.errors import ConvergenceWarning, LimitError
from zonodl.annealing import AnnealingClusterer, Bregman


def worst_miss(model, centers):
    return np.sqrt(model.transform(centers).min(axis=1).max())


def test_first_split_is_at_twice_the_largest_eigenvalue():
    X = np.random.default_rng(0).normal(size=(2000, 3)) @ [[3, 1, 0], [0, 1, 0], [0, 1, 0.5]]
    critical = 2 * np.linalg.eigvalsh(np.cov(X.T, bias=True))[-1]
    one, two = AnnealingClusterer(4, cooling=0.95).fit(X).path_[:2]
    assert (one.n_codevectors, two.n_codevectors) == (1, 2)
    assert one.critical_temperature == pytest.approx(critical, rel=1e-8)
    assert two.temperature == pytest.approx(0.95 * critical)
    online = AnnealingClusterer(1).partial_fit(X).path_[0]
    assert online.critical_temperature == pytest.approx(critical, rel=0.08)


@pytest.mark.parametrize(("divergence", "power"), [("kl", 1), ("itakura_saito", 2)])
def test_critical_temperature_uses_the_hessian(divergence, power):
    X = np.random.default_rng(0).gamma([2, 5, 9], size=(1000, 3))
    expected = np.linalg.eigvals(np.cov(X.T, bias=True) / X.mean(axis=0) ** power).real.max()
    stage = AnnealingClusterer(2, divergence=divergence).fit(X).path_[0]
    assert stage.critical_temperature == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "X",
    [
        scale(load_breast_cancer().data),
        scale(load_wine().data),
        load_digits().data,
        make_blobs(8000, 3, centers=12, random_state=5)[0],
    ],
    ids=["cancer", "wine", "digits", "mixture"],
)
def test_distortion_is_no_worse_than_ten_runs_of_kmeans(X):
    model = AnnealingClusterer(12).fit(X)
    assert model.inertia_ == pytest.approx(((X - model.cluster_centers_[model.labels_]) ** 2).sum())
    assert model.inertia_ <= KMeans(12, n_init=10, random_state=0).fit(X).inertia_ * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_small_problems_reach_the_brute_force_optimum(seed):
    X = np.random.default_rng(seed).normal(size=(8, 2))
    members = np.eye(3)[list(itertools.product(range(3), repeat=8))]
    explained = ((members.transpose(0, 2, 1) @ X) ** 2).sum(axis=2) / np.maximum(members.sum(axis=1), 1)
    assert AnnealingClusterer(3).fit(X).inertia_ == pytest.approx((X**2).sum() - explained.sum(axis=1).max())


@pytest.mark.parametrize(("dim", "size"), [(1, 7), (2, 40), (12, 5)])
def test_no_single_move_lowers_the_distortion(dim, size):
    X = np.random.default_rng(dim).exponential(size=(900, dim))
    model = AnnealingClusterer(size).fit(X)
    members = np.eye(size, dtype=bool)[model.labels_]
    counts = members.sum(axis=0)
    squares = ((X[:, None] - members.T @ X / counts[:, None]) ** 2).sum(axis=2)
    saved = (squares * counts / np.maximum(counts - 1, 1))[members]
    added = np.where(members, np.inf, squares * counts / (counts + 1)).min(axis=1)
    assert (saved <= added * (1 + 1e-9)).all()


def test_a_codebook_too_large_to_review_is_refused():
    with pytest.raises(LimitError, match="n_clusters is 50000"):
        AnnealingClusterer(50_000).partial_fit([[0.0]])


def test_own_divergence_agrees_with_the_built_in_one():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=600)
    X = rng.gamma(30, np.array([[1, 1], [4, 1], [1, 6]])[truth])
    own = Bregman(lambda X: (xlogy(X, X) - X).sum(axis=1), np.log)
    built_in, custom = (AnnealingClusterer(3, divergence=d).fit(X) for d in ("kl", own))
    assert custom.inertia_ == pytest.approx(built_in.inertia_)
    assert custom.path_[0].critical_temperature == pytest.approx(built_in.path_[0].critical_temperature)
    assert adjusted_rand_score(truth, AnnealingClusterer(3, divergence=own).partial_fit(X).predict(X)) > 0.97
    with pytest.raises(ValueError, match="Row 1 of X is outside"):
        custom.predict([[1, 1], [1, -1]])


def test_kl_handles_counts_with_empty_bins():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=900)
    X = rng.poisson(np.array([[9, 0, 0, 3], [0, 9, 0, 3], [0, 0, 9, 3]])[truth])
    for method in ("fit", "partial_fit"):
        model = getattr(AnnealingClusterer(3, divergence="kl"), method)(X)
        assert adjusted_rand_score(truth, model.predict(X)) > 0.97


def test_a_stream_gives_the_same_model_however_it_is_cut():
    X, _, centers = make_blobs(3000, 4, centers=6, random_state=0, return_centers=True)
    whole, single = AnnealingClusterer(6).partial_fit(X), AnnealingClusterer(6)
    for x in X:
        single.partial_fit(x[None])
    np.testing.assert_array_equal(single.cluster_centers_, whole.cluster_centers_)
    assert worst_miss(whole, centers) < 0.4
    assert whole.path_[-1].n_observations == len(X)


def test_a_stream_sorted_by_cluster_keeps_the_early_ones():
    X, y, centers = make_blobs(20_000, 8, centers=10, random_state=0, return_centers=True)
    assert worst_miss(AnnealingClusterer(10).partial_fit(X[np.argsort(y)]), centers) < 1.5


def test_memory_does_not_grow_with_the_stream():
    X = make_blobs(200_000, 2, centers=8, random_state=0)[0]
    model = AnnealingClusterer(8).partial_fit(X[:5000])
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(model.partial_fit(X[5000:]))) <= size + 16


def test_forgetting_follows_a_jump_and_drops_the_idle_cells():
    X, _, centers = make_blobs(20_000, 2, centers=4, cluster_std=0.3, random_state=1, return_centers=True)
    stream = np.vstack([X, X + 100])
    forgetful = AnnealingClusterer(4, forgetting=1e-3).partial_fit(stream)
    assert worst_miss(forgetful, centers + 100) < 0.2
    assert worst_miss(AnnealingClusterer(8).partial_fit(stream), np.vstack([centers, centers + 100])) < 0.5
    switched = AnnealingClusterer(4).fit(X).set_params(forgetting=1e-3).partial_fit(X + 100)
    assert worst_miss(switched, centers + 100) < 0.2


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_bad_sample_leaves_a_stream_unharmed(bad):
    X = make_blobs(500, 2, random_state=0)[0]
    model = AnnealingClusterer(3).partial_fit(X)
    untouched = AnnealingClusterer(3).partial_fit(X)
    with pytest.raises(ValueError, match=r"NaN|infinity|rescale"):
        model.partial_fit(np.array([[1.0, bad]]))
    np.testing.assert_array_equal(
        model.partial_fit(X).cluster_centers_, untouched.partial_fit(X).cluster_centers_
    )


def test_too_few_distinct_rows_give_a_warning_and_fewer_centres():
    X = np.repeat([[0.1, 0.7], [0.3, 0.7], [5.1, 0.7]], 50, axis=0)
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        model = AnnealingClusterer(5).fit(X)
    np.testing.assert_allclose(np.sort(model.cluster_centers_[:, 0]), [0.1, 0.3, 5.1])


@pytest.mark.parametrize("seed", range(4))
def test_a_distant_outlier_and_a_large_offset_do_not_hide_the_clusters(seed):
    X, y = make_blobs(20_000, 2, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    labels = AnnealingClusterer(4, random_state=seed).fit(np.vstack([X, [[1e7, 0]]]) + 1e9).labels_
    assert adjusted_rand_score(y, labels[:-1]) > 0.999
    assert (labels == labels[-1]).sum() == 1
