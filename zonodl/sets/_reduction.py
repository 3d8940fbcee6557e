"""Order reduction of zonotopes."""

import math

import numpy as np

from zonodl._core.arrays import FloatArray
from zonodl._core.tolerances import row_norms

from ._frame import Frame


def _budget(order: float, dim: int) -> int:
    if not 1 <= order < math.inf:
        raise ValueError(f"order is {order!r}; give the number of generators per dimension, at least 1.")
    return math.floor(order * dim + 1e-9)


def outer(generators: FloatArray, order: float, method: str) -> FloatArray:
    """Replace the least important generator columns by a box around their sum."""
    if method not in ("girard", "combastel", "pca"):
        raise ValueError(f"method is {method!r}; give 'girard', 'combastel' or 'pca'.")
    n, budget = len(generators), _budget(order, len(generators))
    G = generators[:, generators.any(axis=0)]
    if G.shape[1] <= budget:
        return G
    scores = row_norms(G.T) if method == "combastel" else np.abs(G).sum(axis=0) - np.abs(G).max(axis=0)
    ranked = np.argsort(-scores, kind="stable")
    kept, boxed = G[:, np.sort(ranked[: budget - n])], G[:, ranked[budget - n :]]
    if method == "pca":
        # Solving, not transposing, keeps the enclosure tight along axes that are far smaller than the rest.
        axes = np.linalg.svd(boxed, full_matrices=False)[0]
        weights = axes.T @ boxed
        weights += axes.T @ (boxed - axes @ weights)
        box = axes * np.abs(weights).sum(axis=1)
    else:
        box = np.diag(np.abs(boxed).sum(axis=1))
    return np.hstack([kept, box[:, box.any(axis=0)]])


def inner(generators: FloatArray, order: float, frame: Frame) -> FloatArray:
    """Tie generator columns together in groups. Any signed sums of disjoint groups give a subset."""
    budget = _budget(order, len(generators))
    G = generators[:, generators.any(axis=0)]
    if G.shape[1] <= budget:
        return G
    local = np.linalg.qr((frame.inverse @ G).T)[
        0
    ]  # whitened, so that the answer does not depend on the units
    lengths = row_norms(local)
    units = local / lengths[:, None]
    # Each leader is the generator worst served so far: by the leaders' span at first, then by the nearest.
    leaders: list[int] = []
    rest, loss = local.copy(), lengths.copy()
    for step in range(budget):
        leader = int(np.argmax(np.einsum("ij,ij->i", rest, rest) if step < frame.rank else loss))
        if step < frame.rank:
            rest -= np.outer(rest @ rest[leader], rest[leader] / (rest[leader] @ rest[leader]))
        leaders.append(leader)
        loss = np.minimum(loss, lengths * np.sqrt(np.maximum(1 - (units @ units[leader]) ** 2, 0)))
        loss[leader] = -1.0
    directions, ties = units[leaders], np.zeros((len(local), budget))
    for _ in range(5):
        cosines = units @ directions.T
        nearest = np.arange(len(local)), np.abs(cosines).argmax(axis=1)
        ties[:] = 0.0
        ties[nearest] = np.where(cosines[nearest] < 0, -1.0, 1.0)
        ties[leaders] = np.eye(budget)
        directions = ties.T @ local
        directions /= row_norms(directions)[:, None]
    return G @ ties
