"""Bregman divergences: the dissimilarities for which the best codevector of a cell is its mean."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import kl_div

from zonodl._core.arrays import FloatArray, IntArray, as_count, as_matrix

from ._kernels import CUSTOM, ITAKURA_SAITO, KL, SQUARED, squared_distances

_MAX_ESTIMATED = 10_000  # features of a covariance, which is dense


class Divergence:
    """Squared Euclidean distance, and the base of the other divergences.

    A codebook works in the coordinates that :meth:`encode` gives.
    """

    kind = SQUARED

    def encode(self, X: FloatArray) -> FloatArray:
        """Check that rows lie in the domain, and return them in working coordinates."""
        return X

    def decode(self, centers: FloatArray) -> FloatArray:
        """Return a copy of codevectors in the user's coordinates."""
        return centers.copy()

    def potential(self, X: FloatArray) -> FloatArray:
        """Return the part of each row's divergence that the kernels leave out."""
        return np.zeros(len(X))

    def between(self, X: FloatArray, centers: FloatArray, cells: IntArray) -> FloatArray:
        """Return the divergence of each row from the centre of its cell."""
        squared_distances(X, centers, cells, out := np.empty(len(X)))
        return out

    def confine(self, centers: FloatArray, offsets: FloatArray) -> FloatArray:
        """Shorten offsets so that ``centers + offsets`` and ``centers - offsets`` stay in the domain."""
        return offsets


class _Positive(Divergence):
    def confine(self, centers: FloatArray, offsets: FloatArray) -> FloatArray:
        room = 0.9 * np.abs(centers)
        return np.clip(offsets, -room, room)


class _KullbackLeibler(_Positive):
    kind = KL

    def encode(self, X: FloatArray) -> FloatArray:
        if X.min() < 0:
            raise ValueError(
                f"Negative values in data (the least is {X.min():g}): the 'kl' divergence needs X >= 0."
            )
        return X

    def potential(self, X: FloatArray) -> FloatArray:
        return np.asarray(np.sum(X * np.log(np.where(X > 0, X, 1.0)) - X, axis=1))

    def between(self, X: FloatArray, centers: FloatArray, cells: IntArray) -> FloatArray:
        return np.asarray(kl_div(X, np.maximum(centers, 1e-9 * centers.max())[cells]).sum(axis=1))


class _ItakuraSaito(_Positive):
    kind = ITAKURA_SAITO

    def encode(self, X: FloatArray) -> FloatArray:
        if X.min() <= 0:
            raise ValueError(
                f"Negative values in data, or zeros (the least is {X.min():g}): "
                "the 'itakura_saito' divergence needs X > 0."
            )
        return X

    def potential(self, X: FloatArray) -> FloatArray:
        return np.asarray(-np.log(X).sum(axis=1))

    def between(self, X: FloatArray, centers: FloatArray, cells: IntArray) -> FloatArray:
        ratios = X / centers[cells]
        return np.asarray(np.sum(ratios - np.log(ratios) - 1, axis=1))


class Mahalanobis(Divergence):
    r"""The divergence :math:`(x - \mu)^T M (x - \mu)`.

    Parameters
    ----------
    matrix : array_like of shape (n_features, n_features)
        Symmetric positive definite, such as the inverse of a covariance.

    Examples
    --------
    >>> from zonodl.annealing import AnnealingClusterer, Mahalanobis
    >>> model = AnnealingClusterer(1, divergence=Mahalanobis([[4, 0], [0, 1]]))
    >>> round(model.fit([[-1, 0], [1, 0]]).inertia_, 6)
    8.0
    """

    def __init__(self, matrix: ArrayLike) -> None:
        self.matrix = M = as_matrix(matrix, "matrix")
        if M.shape[0] != M.shape[1]:
            raise ValueError(f"matrix has shape {M.shape}; give a square matrix.")
        if np.any(np.abs(M - M.T) > 1e-6 * np.sqrt(np.abs(np.outer(M.diagonal(), M.diagonal())))):
            raise ValueError("matrix is not symmetric; give a symmetric positive definite matrix.")
        try:
            self._factor = np.linalg.cholesky(M)
        except np.linalg.LinAlgError:
            raise ValueError("matrix is not positive definite; add a multiple of the identity.") from None
        self._inverse = np.linalg.inv(self._factor)

    def encode(self, X: FloatArray) -> FloatArray:
        if X.shape[1] != len(self.matrix):
            raise ValueError(f"X has {X.shape[1]} features, but the matrix has shape {self.matrix.shape}.")
        return X @ self._factor

    def decode(self, centers: FloatArray) -> FloatArray:
        return centers @ self._inverse

    def __repr__(self) -> str:
        return f"Mahalanobis(<matrix of shape {self.matrix.shape}>)"


class Bregman(Divergence):
    r"""Your own divergence, :math:`\phi(x) - \phi(\mu) - \nabla\phi(\mu)^T (x - \mu)`.

    The functions are ordinary NumPy code. They are called between short runs of the compiled update, so
    learning is slower than with a built-in divergence, and prediction is as fast.

    Parameters
    ----------
    phi : callable
        A strictly convex function. It maps rows, of shape (n, n_features), to shape (n,), and gives NaN or
        infinity outside its domain.
    gradient : callable
        Its gradient, from shape (n, n_features) to the same shape. It must be finite on the data.

    Examples
    --------
    >>> import numpy as np
    >>> from zonodl.annealing import AnnealingClusterer, Bregman
    >>> exponential = Bregman(lambda X: np.exp(X).sum(axis=1), np.exp)
    >>> model = AnnealingClusterer(2, divergence=exponential).fit([[0], [1], [5], [5.2]])
    >>> np.sort(model.cluster_centers_.ravel())
    array([0.5, 5.1])
    """

    kind = CUSTOM

    def __init__(
        self, phi: Callable[[FloatArray], FloatArray], gradient: Callable[[FloatArray], FloatArray]
    ) -> None:
        self.phi, self.gradient = phi, gradient

    def encode(self, X: FloatArray) -> FloatArray:
        for name, function, shape in (("phi", self.phi, X.shape[:1]), ("gradient", self.gradient, X.shape)):
            with np.errstate(all="ignore"):
                values = np.asarray(function(X))
            if values.shape != shape:
                raise ValueError(f"{name} maps shape {X.shape} to {values.shape}; it must give {shape}.")
            if not np.isfinite(values).all():
                row = np.argwhere(~np.isfinite(values))[0, 0]
                raise ValueError(f"Row {row} of X is outside the divergence's domain: {name} is not finite.")
        return X

    def potential(self, X: FloatArray) -> FloatArray:
        return np.asarray(self.phi(X), dtype=np.float64)

    def between(self, X: FloatArray, centers: FloatArray, cells: IntArray) -> FloatArray:
        rise = np.sum(self.gradient(centers)[cells] * (X - centers[cells]), axis=1)
        return np.asarray(self.phi(X) - self.phi(centers)[cells] - rise)

    def confine(self, centers: FloatArray, offsets: FloatArray) -> FloatArray:
        for _ in range(60):
            with np.errstate(all="ignore"):
                inside = np.isfinite(self.phi(centers + 1.1 * offsets) + self.phi(centers - 1.1 * offsets))
            if inside.all():
                break
            offsets = np.where(inside[:, None], offsets, offsets / 2)
        return offsets

    def curvature(self, centers: FloatArray, directions: FloatArray) -> FloatArray:
        """Return the Hessian at each centre times its direction, by central differences."""
        lengths = np.abs(directions).max(axis=1, keepdims=True)
        reach = np.abs(centers).max(axis=1, keepdims=True)
        step = 1e-5 * np.where(reach > 0, reach, 1.0) * directions / np.where(lengths > 0, lengths, 1.0)
        step = self.confine(centers, step)
        taken = np.abs(step).max(axis=1, keepdims=True)
        change = self.gradient(centers + step) - self.gradient(centers - step)
        return np.asarray(change * lengths / np.where(taken > 0, 2 * taken, 1.0))

    def __repr__(self) -> str:
        return f"Bregman({self.phi!r}, {self.gradient!r})"


DivergenceLike: TypeAlias = str | Divergence
_NAMED = {"squared_euclidean": Divergence, "kl": _KullbackLeibler, "itakura_saito": _ItakuraSaito}


def _estimate_mahalanobis(X: FloatArray, labels: FloatArray | None) -> Mahalanobis:
    """Invert the covariance (within classes, if there are any), with its correlations shrunk."""
    from sklearn.covariance import ledoit_wolf

    if len(X) < 2:
        raise ValueError(
            "divergence='mahalanobis' estimates its matrix from the first batch, which has 1 sample. "
            "Start with more, or pass Mahalanobis(matrix)."
        )
    as_count(X.shape[1], "The number of features for 'mahalanobis'", limit=_MAX_ESTIMATED)
    deviations = X - X[0]
    overall = deviations.std(axis=0)
    groups = np.zeros(len(X)) if labels is None else labels
    for group in np.unique(groups):
        deviations[groups == group] -= deviations[groups == group].mean(axis=0)
    spread = np.maximum(deviations.std(axis=0), 1e-3 * overall)
    spread[spread == 0] = spread.max() or 1.0
    correlation = ledoit_wolf(deviations / spread, assume_centered=True)[0] + 1e-6 * np.eye(X.shape[1])
    inverse = np.linalg.inv(correlation)
    return Mahalanobis((inverse + inverse.T) / 2 / np.outer(spread, spread))


def as_divergence(divergence: DivergenceLike, X: FloatArray, labels: FloatArray | None = None) -> Divergence:
    """Resolve an estimator's ``divergence`` argument, given its first data."""
    if isinstance(divergence, Divergence):
        return divergence
    if isinstance(divergence, str) and divergence in _NAMED:
        return _NAMED[divergence]()
    if isinstance(divergence, str) and divergence == "mahalanobis":
        return _estimate_mahalanobis(X, labels)
    raise ValueError(
        f"divergence is {divergence!r}; give one of {[*_NAMED, 'mahalanobis']}, "
        "Mahalanobis(matrix) or Bregman(phi, gradient)."
    )
