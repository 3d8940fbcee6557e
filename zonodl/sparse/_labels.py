"""The label terms that LCKSVD and GraphKSVD share.

Row j of Q is the row of H for atom j's class, and the ridge fits and K-SVD treat equal rows alike, so row j
of A stays equal to that class's row of W. Both terms then merge exactly into one block of n_classes columns
beside the signals, with class c weighted by ``sqrt(alpha * atoms_of_c + beta)``.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from zonodl._core.arrays import FloatArray, IntArray, as_count

from ._base import DictionaryLearner
from ._checks import as_weight_or_auto
from ._steps import Steps
from ._training import first_atoms
from ._updates import energy_of

_RIDGE = 1e-3  # relative to an atom's mean energy
_CLASS_PASSES = 10
_Q_SHARE, _H_SHARE = 0.16, 0.04  # of the signals' energy, under automatic weights
_MAX_ATOMS = 20_000  # the ridge fit is dense


class LabelTerms:
    """The classes of the signals and of the atoms, which are split evenly among them."""

    def __init__(self, y: NDArray[Any]) -> None:
        check_classification_targets(y)
        self.classes, self.of_signals = np.unique(y, return_inverse=True)
        if len(self.classes) < 2:
            raise ValueError("y holds 1 class; give signals from at least 2.")

    def default_atoms(self, dim: int, sparsity: object) -> int:
        each = max(4, -(-2 * dim // len(self.classes)), as_count(sparsity, "sparsity") if sparsity else 1)
        return len(self.classes) * each

    def assign(self, n_atoms: int, signals: FloatArray, alpha: float | None, beta: float | None) -> None:
        """Share out the atoms and weight the classes. A weight of None follows the size of the signals."""
        n_classes = len(self.classes)
        as_count(n_atoms, "n_atoms", limit=_MAX_ATOMS)
        if n_atoms < n_classes:
            raise ValueError(f"n_atoms is {n_atoms}; give at least one for each of the {n_classes} classes.")
        self.of_atoms: IntArray = np.arange(n_atoms) * n_classes // n_atoms
        self.one_hot = (self.of_signals[:, None] == np.arange(n_classes)).astype(np.float64)
        energy = energy_of(signals) / len(signals) or 1.0
        self.alpha = _Q_SHARE * energy * n_classes / n_atoms if alpha is None else alpha
        self.beta = _H_SHARE * energy if beta is None else beta
        self.weights = np.sqrt(self.alpha * np.bincount(self.of_atoms) + self.beta)

    def ridge_fit(self, atoms: FloatArray, signals: FloatArray, steps: Steps) -> FloatArray:
        """Return the transpose of the W that predicts the labels from the signals' OMP codes."""
        codes = steps.code(atoms, signals)
        energy = float(codes.values @ codes.values) / len(atoms) or 1.0
        return steps.ridge(codes.as_rows(len(atoms)), self.one_hot, _RIDGE * energy)


class LabelledLearner(ClassifierMixin, DictionaryLearner):
    """A dictionary learner that also fits a linear classifier to the codes."""

    alpha: float | str
    beta: float | str

    _parts: tuple[str, ...] = ("codes", "atoms", "classifier")

    def _label_terms(self, signals: FloatArray, y: ArrayLike) -> tuple[LabelTerms, int]:
        """Return the label terms and the sparsity."""
        labels = LabelTerms(np.asarray(y))
        n_atoms, sparsity = self._sizes(signals, labels.default_atoms(signals.shape[1], self.sparsity))
        alpha, beta = as_weight_or_auto(self.alpha, "alpha"), as_weight_or_auto(self.beta, "beta")
        labels.assign(n_atoms, signals, alpha, beta)
        return labels, sparsity

    def _stack(
        self, signals: FloatArray, labels: LabelTerms, steps: Steps, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray]:
        """Learn each class's atoms, fit W, and return the atoms and the signals with their label blocks."""
        parts = []
        for label, count in enumerate(np.bincount(labels.of_atoms)):
            members = signals[labels.of_signals == label]
            start = steps.admit(first_atoms(members, count, rng))
            parts.append(self._train(start, members, steps, rng, max_iter=_CLASS_PASSES).atoms)
        atoms = np.vstack(parts)
        classifier = labels.ridge_fit(atoms, signals, steps)
        return (
            np.hstack([atoms, labels.weights * classifier]),
            np.hstack([signals, labels.weights * labels.one_hot]),
        )

    def _unstack(
        self, stacked: FloatArray, signals: FloatArray, labels: LabelTerms, steps: Steps, *, refit: bool
    ) -> None:
        """Set D, A and W from stacked atoms whose leading parts already have their final norms."""
        dim = signals.shape[1]
        atoms = np.ascontiguousarray(stacked[:, :dim])
        if refit or "classifier" in steps.constrained or not labels.weights.all():
            classifier = labels.ridge_fit(atoms, signals, steps)
        else:
            classifier = stacked[:, dim:] / labels.weights
        self.components_, self.sparsity_ = atoms.astype(signals.dtype), steps.sparsity
        self.classes_, self.atom_labels_ = labels.classes, labels.classes[labels.of_atoms]
        self.alpha_, self.beta_ = labels.alpha, labels.beta
        self.W_ = np.ascontiguousarray(classifier.T)

    @property
    def A_(self) -> FloatArray:
        """The map from a code to the indicator of its class's atoms, of shape (n_atoms, n_atoms)."""
        return self.W_[np.searchsorted(self.classes_, self.atom_labels_)]

    def _class_scores(self, X: ArrayLike) -> FloatArray:
        codes = self.encode(X)
        if not hasattr(self, "W_"):
            raise ValueError(f"This {type(self).__name__} was fitted without labels; give y to fit.")
        return np.asarray(codes @ self.W_.T)

    @available_if(is_classifier)  # type: ignore[untyped-decorator]
    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return ``W x`` for each row's code; with two classes, the second score less the first."""
        scores = self._class_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    @available_if(is_classifier)  # type: ignore[untyped-decorator]
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the class with the largest entry of ``W x`` for each row's code."""
        best = self._class_scores(X).argmax(axis=1)
        return np.asarray(self.classes_[best])
