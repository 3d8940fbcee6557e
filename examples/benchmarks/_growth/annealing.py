"""Flat and tree annealing, on Gaussian mixtures in six dimensions."""

import numpy as np
from sklearn.datasets import make_blobs

from zonodl.annealing import (
    AnnealingClassifier,
    AnnealingClusterer,
    AnnealingRegressor,
    AnnealingTreeClassifier,
)


def mixture(count):
    return make_blobs(count, 6, centers=20, cluster_std=2.5, random_state=1)


def cluster_rows(count):
    X, _ = mixture(count)
    return lambda: AnnealingClusterer(8).fit(X)


def cluster_cells(count):
    X, _ = mixture(20_000)
    return lambda: AnnealingClusterer(count).fit(X)


def classify_stream(count):
    X, y = mixture(count)
    return lambda: AnnealingClassifier().partial_fit(X, y % 3)


def predict_then_learn(count):
    X, _ = mixture(count)
    y = np.sin(X[:, 0])

    def run():
        model = AnnealingRegressor().partial_fit(X[:1], y[:1])
        for row, target in zip(X[1:, None], y[1:, None], strict=True):
            model.predict(row)
            model.partial_fit(row, target)

    return run


def grow_tree(count):
    X, y = mixture(count)
    return lambda: AnnealingTreeClassifier().fit(X, y % 3).predict(X)


CASES = [
    ("`AnnealingClusterer.fit`: samples", (100, 20_000, 200_000), cluster_rows),
    ("`AnnealingClusterer.fit`: clusters", (2, 30, 300), cluster_cells),
    ("`AnnealingClassifier.partial_fit`: samples", (100, 20_000, 200_000), classify_stream),
    (
        "`AnnealingRegressor`, predicting and learning one row at a time: rows",
        (10, 2000, 20_000),
        predict_then_learn,
    ),
    ("`AnnealingTreeClassifier`, `fit` and `predict`: samples", (100, 50_000, 500_000), grow_tree),
]
