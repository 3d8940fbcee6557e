"""Measure the dictionary learners: recovery and speed beside SPAMS, the graph terms, and classification.

Usage: python dictionary_learning.py [hanoi-residuals.mat]

The optional file holds the Hanoi residuals of Dumitrescu and Irofti, "Dictionary Learning Algorithms and
Applications" (2018), from github.com/pirofti/dl-box.
"""

import sys
from functools import partial

import joblib
import numpy as np
import spams
from _timing import best_time, duration, print_machine, print_table
from dictlearn.classification import LCDLClassifier
from scipy.io import loadmat
from scipy.sparse.csgraph import laplacian
from sklearn.neighbors import kneighbors_graph

from zonodl.sparse import KSVD, LCKSVD, GraphKSVD, omp

once = partial(best_time, budget=0)


def unit_rows(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def planted(dim, n_atoms, sparsity, n_signals, seed):
    """Return random atoms and sparse Gaussian mixtures of them at 20 dB, as rows."""
    rng = np.random.default_rng(seed)
    atoms = unit_rows(rng.standard_normal((n_atoms, dim)))
    supports = rng.random((n_signals, n_atoms)).argsort(axis=1)[:, :sparsity]
    signals = np.einsum("ms,msp->mp", rng.standard_normal(supports.shape), atoms[supports])
    return atoms, signals + 0.1 * signals.std() * rng.standard_normal(signals.shape)


def ksvd(signals, n_atoms, sparsity, **options):
    return KSVD(n_atoms, sparsity, **options).fit(signals).components_


def train_dl(signals, n_atoms, sparsity, batches, threads=1):
    options = {"mode": 3, "lambda1": sparsity, "numThreads": threads, "verbose": False}
    return spams.trainDL(signals.T, K=n_atoms, iter=batches, batchsize=512, **options).T


def recovery(shape, n_seeds, learners):
    """Every dictionary is judged by the same coder, the order-recursive OMP that SPAMS trains with."""
    n_atoms, sparsity = shape[1:3]
    problems = [planted(*shape, seed) for seed in range(n_seeds)]
    for name, learn in learners.items():
        results = []
        for atoms, signals in problems:
            seconds, learned = once(partial(learn, signals, n_atoms, sparsity))
            found = np.abs(atoms @ unit_rows(learned).T).max(axis=1) > 0.99
            residual = signals.T - learned.T @ omp(learned.T, signals.T, sparsity, order_recursive=True)
            results.append((seconds, found.mean(), np.sqrt(np.mean(residual**2))))
        seconds, share, error = np.mean(results, axis=0)
        yield name, duration(seconds), f"{share:.1%}", f"{np.min(results, axis=0)[1]:.1%}", f"{error:.4f}"


def graph_signals(seed):
    """Atoms smooth on a 60-node graph, in 30 runs of 20 signals whose codes drift slowly, at 3 dB."""
    rng = np.random.default_rng(seed)
    edges = kneighbors_graph(rng.random((60, 2)), 5).toarray()
    features = laplacian(np.maximum(edges, edges.T))
    blur = np.linalg.inv(np.eye(60) + features / 2)
    codes = np.zeros((600, 20))
    for run in np.split(codes, 30):
        run[:, rng.choice(20, 3, replace=False)] = rng.normal(size=3) + rng.normal(0, 0.1, (20, 3)).cumsum(0)
    clean = codes @ unit_rows(rng.standard_normal((20, 60)) @ blur @ blur)
    samples = np.kron(np.eye(30), laplacian(np.eye(20, k=1) + np.eye(20, k=-1)))
    return features, samples, clean, clean + 0.7 * clean.std() * rng.standard_normal(clean.shape)


def denoising(n_seeds=5):
    errors = {}
    for features, samples, clean, noisy in map(graph_signals, range(n_seeds)):
        learner = partial(GraphKSVD, 20, 3)
        for name, model in {
            "neither": learner(gamma=0).fit(noisy),
            "L given": learner(laplacian=features).fit(noisy),
            "L learned": learner().fit(noisy),
            "Lc given": learner(gamma=0).fit(noisy, sample_laplacian=samples),
            "Lc from 8 neighbours": learner(gamma=0, n_neighbors=8).fit(noisy),
            "both given": learner(laplacian=features).fit(noisy, sample_laplacian=samples),
            "both learned": learner(n_neighbors=8).fit(noisy),
        }.items():
            error = np.linalg.norm(model.inverse_transform(model.codes_) - clean) / np.linalg.norm(clean)
            errors.setdefault(name, []).append(error)
    return [(name, f"{np.mean(values):.3f}") for name, values in errors.items()]


def hanoi(path):
    data, sensors = loadmat(path), [7, 8, 11, 28, 30]
    train = data["R"][sensors].T, data["H_train"].argmax(axis=0)
    test = data["R_test"][sensors].T, data["H_test"].argmax(axis=0)
    ours = partial(LCKSVD, 248, 4, alpha=16, beta=4)
    peer = partial(LCDLClassifier, 8, alpha=4, beta=16, n_nonzero_coefs=4, init_method="trained")
    for name, make, n_seeds in (
        ("LCKSVD", ours, 10),
        ("LCKSVD, automatic weights", partial(LCKSVD, 248, 4), 10),
        ("LCKSVD, as published", partial(ours, refit=False, keep_best=False), 10),
        ("dictlearn", peer, 3),
    ):
        times, models = zip(
            *(once(partial(make(random_state=k).fit, *train)) for k in range(n_seeds)), strict=True
        )
        scores = [model.score(*test) for model in models]
        yield name, duration(np.mean(times)), f"{np.mean(scores):.1%}", f"{min(scores):.1%}"


if __name__ == "__main__":
    print_machine("spams-bin", "dictlearn")
    warm_up = planted(8, 10, 2, 300, 0)[1]
    GraphKSVD(10, 2, n_neighbors=3).fit(warm_up).transform(warm_up[:1])
    columns = ["time", "atoms recovered", "worst run", "RMS error"]
    learners = {"KSVD": ksvd, "KSVD, max_iter=3": partial(ksvd, max_iter=3, tol=0)}
    learners |= {f"trainDL, {count} batches": partial(train_dl, batches=count) for count in (100, 300, 1000)}
    learners["trainDL, 300 batches, every core"] = partial(train_dl, batches=300, threads=joblib.cpu_count())
    print_table(["64 x 256, 20,000 signals", *columns], recovery((64, 256, 6, 20_000), 3, learners))
    learners = {"KSVD": ksvd, "trainDL, 300 batches": partial(train_dl, batches=300)}
    print_table(["Aharon's test", *columns], recovery((20, 50, 3, 1500), 20, learners))
    print_table(["Graph terms", "relative error against the clean signals"], denoising())
    if len(sys.argv) > 1:
        print_table(["Hanoi", "time", "accuracy", "worst seed"], hanoi(sys.argv[1]))
