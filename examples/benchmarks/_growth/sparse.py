"""Sparse coding and dictionary learning."""

from functools import partial

import numpy as np

from zonodl.solvers import solve
from zonodl.sparse import KSVD, LCKSVD, GraphKSVD, laplacian_problem, omp


def mixtures(n_signals):
    """Return 48 atoms, noisy mixtures of three of them, and five classes that follow the first atom."""
    rng = np.random.default_rng(0)
    atoms, supports = rng.standard_normal((48, 24)), rng.integers(48, size=(n_signals, 3))
    signals = np.einsum("ms,msp->mp", rng.standard_normal(supports.shape), atoms[supports])
    return atoms, signals + 0.2 * rng.standard_normal(signals.shape), supports[:, 0] % 5


def coding(n_signals, **options):
    atoms, signals, _ = mixtures(n_signals)
    return partial(omp, atoms.T, signals.T, 3, **options)


def fitting(learner, n_signals, *, labelled=False):
    _, signals, labels = mixtures(n_signals)
    return partial(learner.fit, signals, labels if labelled else None)


def graph_program(n_edges):
    atoms = np.random.default_rng(0).standard_normal((round((2 * n_edges) ** 0.5), 30))
    return lambda: solve(laplacian_problem(atoms, 1, 1))


CASES = [
    ("`omp`: signals", (10, 20_000, 200_000), coding),
    ("`omp` with constraints: signals", (1, 30, 300), partial(coding, constraints=lambda x: [x >= 0])),
    ("`KSVD.fit`: signals", (100, 2_000, 20_000), partial(fitting, KSVD(48, 3))),
    ("`LCKSVD.fit`: signals", (100, 2_000, 20_000), partial(fitting, LCKSVD(50, 3), labelled=True)),
    (
        "`GraphKSVD.fit` with neighbours: signals",
        (50, 500, 5_000),
        partial(fitting, GraphKSVD(48, 3, n_neighbors=5)),
    ),
    ("`laplacian_problem` solved: possible edges", (10, 2_000, 20_000), graph_program),
]
