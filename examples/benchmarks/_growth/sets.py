"""Set algebra. Every call builds its sets from arrays, so nothing is cached between repeats."""

import numpy as np

import zonodl as zd


def tangent_planes(count, dim):
    A = np.random.default_rng(count).normal(size=(count, dim))
    return A / np.linalg.norm(A, axis=1, keepdims=True), np.ones(count)


def minimal(rows):
    A, b = tangent_planes(rows, 4)
    return lambda: zd.Polytope(A, b + np.arange(rows) % 2).minimal()


def support(dim):
    A, b = tangent_planes(8 * dim, dim)
    return lambda: zd.Polytope(A, b).support(np.ones(dim))


def minkowski_sum(rows):
    A, b = tangent_planes(rows, 3)
    return lambda: (zd.Polytope(A, b) + zd.Box([-1, -1, -1], 1)).A


def membership(points):
    rng = np.random.default_rng(0)
    G, X = rng.normal(size=(6, 30)), 8 * rng.normal(size=(points, 6))
    return lambda: zd.Zonotope(np.zeros(6), G).contains(X)


def union_volume(members):
    rng = np.random.default_rng(0)
    centers, G = members ** (1 / 3) * rng.normal(size=(members, 3)), 0.3 * rng.normal(size=(members, 3, 4))
    return lambda: zd.Union(map(zd.Zonotope, centers, G)).volume()


CASES = [
    ("`Polytope.minimal` in 4-D: rows", (20, 500, 5000), minimal),
    ("`Polytope.support` with 8 rows a dimension: dimensions", (2, 20, 200), support),
    ("Facets of a polytope plus a box in 3-D: rows", (12, 100, 1000), minkowski_sum),
    ("`Zonotope.contains` at (6, 30): points", (1, 1000, 10_000), membership),
    ("`Union.volume` in 3-D: zonotopes", (2, 10, 100), union_volume),
]
