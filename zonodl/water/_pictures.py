"""The network map and the accuracy curve."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.sparse import eye_array
from scipy.sparse.csgraph import dijkstra, laplacian
from scipy.sparse.linalg import splu

from zonodl._core.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    from ._network import Network
    from ._study import LeakStudy

_LANDMARKS = 30
_NAMED_JUNCTIONS, _NAMED_SENSORS = 40, 12


def draw_network(
    network: Network, values: ArrayLike | None, sensors: IntArray, label: str, ax: Axes | None
) -> Axes:
    count = len(network.junctions)
    if values is not None and np.shape(values) != (count,):
        raise ValueError(f"values has shape {np.shape(values)}; give one per junction ({count}).")
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.gca()
    places = _layout(network)
    x, y = places.T
    area = float(np.clip(4000 / max(count, 1), 6, 60))
    ax.add_collection(LineCollection(list(places[network.links]), colors="0.65", linewidths=1, zorder=1))
    if values is None:
        ax.scatter(x[:count], y[:count], area / 2, "0.3", label="junction")
    else:
        dots = ax.scatter(x[:count], y[:count], area, np.asarray(values, dtype=float))
        ax.figure.colorbar(dots, ax=ax, label=label, shrink=0.8)
    ax.scatter(x[count:], y[count:], 70, "tab:blue", marker="s", label="reservoir or tank")
    if len(sensors):
        ax.scatter(
            x[sensors],
            y[sensors],
            3 * area + 50,
            "none",
            edgecolors="tab:red",
            linewidths=1.8,
            label="sensor",
        )
    named: Iterable[int] = (
        range(count) if count <= _NAMED_JUNCTIONS else sensors if len(sensors) <= _NAMED_SENSORS else []
    )
    for node in named:
        name = network.junctions[node]
        ax.annotate(name, (x[node], y[node]), (7, 6), textcoords="offset points", size=8, parse_math=False)
    ax.set(xlabel="x", ylabel="y", aspect="equal")
    ax.margins(0.07)
    ax.set_title(network.name, parse_math=False)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, frameon=False)
    return ax


def _layout(network: Network) -> FloatArray:
    """Return the file's coordinates. Nodes without any go between their neighbours, or by hop distances."""
    places = network.coordinates.copy()
    missing = np.isnan(places).any(axis=1)
    if not missing.any():
        return places
    graph = network._graph(np.ones(len(network.links)))
    if missing.mean() > 0.5:
        landmarks = np.linspace(0, len(places) - 1, _LANDMARKS).astype(int)
        hops = np.minimum(dijkstra(graph, directed=False, indices=landmarks), len(places)).T
        axes, spreads, _ = np.linalg.svd(hops - hops.mean(axis=0), full_matrices=False)
        return np.asarray(axes[:, :2] * spreads[:2])
    L = laplacian(graph + graph.T).tocsr()[missing]
    inner = splu((L[:, missing] + 1e-12 * eye_array(missing.sum())).tocsc())
    places[missing] = inner.solve(-L[:, ~missing] @ places[~missing])
    return places


def draw_study(study: LeakStudy, radius: float, figure: Figure | None) -> Figure:
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure()
    figure.set_size_inches(12, 5.5)
    figure.set_layout_engine("constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    network = study.network
    leaks, count = network.indices(study.accuracy.leaks), len(network.junctions)
    tests = np.bincount(leaks, minlength=count)
    misses = np.bincount(leaks, study.accuracy.metres, count) / np.where(tests > 0, tests, np.nan)
    network.plot(misses, sensors=study.model.sensors, label="mean miss of a leak here (m of pipe)", ax=left)
    results = study.curve.values()
    for label, style, shares in (
        ("exact junction", "o-", [result.exact for result in results]),
        ("within one link", "s-", [result.within_hops(1) for result in results]),
        ("within two links", "^-", [result.within_hops(2) for result in results]),
        (f"within {radius:g} m", "x--", [result.within_metres(radius) for result in results]),
    ):
        right.plot(list(study.curve), 100 * np.array(shares), style, label=label)
    right.set(xlabel="sensors used, most useful first", ylabel="test leaks located (%)", ylim=(0, 102))
    right.set_title("Accuracy against sensors")
    right.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    right.grid(alpha=0.3)
    right.legend()
    return figure
