"""Running the OMP kernels over blocks of signals. Atoms and signals are rows here."""

from contextlib import nullcontext
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from zonodl._core.arrays import FloatArray, IntArray
from zonodl._core.blas import serial_blas
from zonodl._core.jit import kernel, simd_kernel
from zonodl._core.parallel import thread_map
from zonodl._core.progress import progress_bar

from ._direct_pursuit import DirectPursuit, StepRule
from ._gram_pursuit import DECLINED, MAX_ATOMS, SHARED_WORK, GramPursuit

DOUBLE_FLOOR = 1e-13  # a residual this small, relative to its signal, is rounding
SINGLE_FLOOR = 4e-7

_LEAST_ENERGY = 1e-280  # sums of squares beyond this, or its inverse, may have left the range of a float
_FEW = 64  # signals; fewer stay in one block, and leave the threads to BLAS
_TINY_WORK = 2**18  # multiplications; BLAS does these in one thread, faster than we could ask it to
_LONG_WORK = 2**32  # more get a progress bar


class NotFiniteError(ValueError):
    """An atom or a signal has no finite norm."""


class Codes(NamedTuple):
    """The three arrays of a compressed sparse matrix, with one compressed line for each signal."""

    values: FloatArray
    indices: NDArray[np.int32]
    starts: NDArray[Any]

    @classmethod
    def of(cls, rows: csr_array) -> "Codes":
        """Take the arrays of a matrix with a row for each signal."""
        return cls(rows.data, rows.indices.astype(np.int32, copy=False), rows.indptr)

    def as_rows(self, n_atoms: int) -> csr_array:
        """Return the matrix with a row for each signal. It shares these arrays."""
        return csr_array(tuple(self), shape=(len(self.starts) - 1, n_atoms))


@simd_kernel
def _normalize(rows: FloatArray, norms: FloatArray) -> bool:
    """Scale the rows to norm one, and say whether all could be. The others are left, with a norm of zero."""
    complete = True
    for i in range(len(rows)):
        energy = 0.0
        for t in range(rows.shape[1]):
            energy += rows[i, t] * rows[i, t]
        if _LEAST_ENERGY < energy < 1 / _LEAST_ENERGY:
            norms[i] = np.sqrt(energy)
            scale = 1.0 / norms[i]
            for t in range(rows.shape[1]):
                rows[i, t] *= scale
        else:
            norms[i], complete = 0.0, False
    return complete


def normalized(rows: NDArray[Any]) -> tuple[FloatArray, FloatArray]:
    """Return a float64 copy whose rows have norm one, or stay zero, and the norms that they had."""
    units, norms = np.array(rows, np.float64, order="C"), np.empty(len(rows))
    if not _normalize(units, norms):
        extreme = np.flatnonzero(norms == 0)
        with np.errstate(over="ignore"):
            norms[extreme] = np.hypot.reduce(units[extreme], axis=1, initial=0.0)
        if not np.isfinite(norms).all():
            raise NotFiniteError("The norm of an atom or a signal is not finite; rescale the data.")
        extreme = extreme[norms[extreme] > 0]
        units[extreme] /= norms[extreme, None]
    return units, norms


@kernel
def _set_goals(norms: FloatArray, residual_norm: float, floor: float, goals: FloatArray) -> None:
    for i in range(len(norms)):
        goal = residual_norm / norms[i] if norms[i] > residual_norm else np.inf
        goals[i] = goal if goal > floor else floor


@kernel
def _pack(
    supports: NDArray[np.int32],
    values: FloatArray,
    counts: IntArray,
    signal_norms: FloatArray,
    atom_norms: FloatArray,
    floor: float,
    packed_values: FloatArray,
    packed_indices: NDArray[np.int32],
) -> int:
    """Drop coefficients that are only rounding, sort the rest by atom and restore their units."""
    start = 0
    for signal in range(len(counts)):
        kept = 0
        for i in range(counts[signal]):
            if abs(values[signal, i]) > floor:
                supports[signal, kept], values[signal, kept] = supports[signal, i], values[signal, i]
                kept += 1
        for i in range(kept):
            atom, place = supports[signal, i], start
            for t in range(kept):
                place += supports[signal, t] < atom
            packed_indices[place] = atom
            packed_values[place] = values[signal, i] * (signal_norms[signal] / atom_norms[atom])
        counts[signal] = kept
        start += kept
    return start


def _borrowed(atoms: NDArray[Any]) -> tuple[FloatArray, FloatArray] | None:
    """Return the caller's atoms and their norms, if layout and scale allow: a copy costs as much as a signal."""
    atoms = atoms.astype(np.float64, copy=False)
    energies = np.einsum("ij,ij->i", atoms, atoms)
    if atoms.flags.forc and energies.min() > _LEAST_ENERGY and energies.max() < 1 / _LEAST_ENERGY:
        return atoms, np.sqrt(energies)
    return None


class _Pursuit:
    """A dictionary prepared for the direct kernel and, with enough signals to pay for it, the Gram kernel."""

    def __init__(
        self, atoms: NDArray[Any], rule: StepRule, residual_norm: float, use_gram: bool, n_jobs: int | None
    ) -> None:
        self.floor, self.residual_norm = rule.floor, residual_norm
        borrowed = None if use_gram else _borrowed(atoms)
        atoms, self.norms = borrowed or normalized(atoms)
        self.direct = DirectPursuit(atoms, 1 / self.norms if borrowed else np.ones(len(atoms)), rule)
        self.gram = GramPursuit(atoms, rule, n_jobs) if use_gram else None
        self.block = (self.gram or self.direct).block

    def code(self, signals: NDArray[Any]) -> tuple[Any, ...]:
        """Return the packed coefficients and atoms of one block, and each signal's count of them."""
        units, norms = normalized(signals)
        goals = np.empty(len(norms))
        _set_goals(norms, self.residual_norm, self.floor, goals)
        supports, values, counts = (self.gram or self.direct)(units, goals)
        declined = (counts == DECLINED).nonzero()[0] if self.gram else ()
        for start in range(0, len(declined), self.direct.block):
            rows = declined[start : start + self.direct.block]
            supports[rows], values[rows], counts[rows] = self.direct(units[rows], goals[rows])
        total = counts.sum()
        packed_values, packed_indices = np.empty(total), np.empty(total, np.int32)
        total = _pack(supports, values, counts, norms, self.norms, self.floor, packed_values, packed_indices)
        return packed_values[:total], packed_indices[:total], counts


def pursue(
    atoms: NDArray[Any],
    signals: NDArray[Any],
    sparsity: int,
    *,
    residual_norm: float = 0.0,
    order_recursive: bool = False,
    floor: float = DOUBLE_FLOOR,
    n_jobs: int | None = None,
) -> Codes:
    """Code the rows of ``signals`` with the rows of ``atoms``. The shapes and options must be valid."""
    (n_atoms, dim), n_signals = atoms.shape, len(signals)
    rule = StepRule(min(sparsity, dim), order_recursive, floor)
    use_gram = n_atoms <= MAX_ATOMS and n_signals * rule.sparsity >= max(n_atoms // 2, _FEW)
    work = n_signals * n_atoms * (dim + 16 * rule.sparsity)  # in multiplications of a matrix product
    leave_blas = max(n_signals, n_atoms) * atoms.size <= _TINY_WORK or (n_signals < _FEW and not use_gram)
    with nullcontext() if leave_blas else serial_blas():
        pursuit = _Pursuit(atoms, rule, residual_norm, use_gram, n_jobs)
        if n_signals <= pursuit.block and (work <= SHARED_WORK or n_signals < _FEW):
            values, indices, counts = pursuit.code(signals)
        else:
            values, indices, counts = _code_blocks(pursuit, signals, n_jobs, long=work > _LONG_WORK)
    starts = np.zeros(n_signals + 1, np.int32 if len(values) < 2**31 else np.int64)
    counts.cumsum(out=starts[1:])
    return Codes(values, indices, starts)


def _code_blocks(
    pursuit: _Pursuit, signals: NDArray[Any], n_jobs: int | None, *, long: bool
) -> list[NDArray[Any]]:
    pairs = ceil(len(signals) / (2 * pursuit.block))  # an even number shares better among threads
    size = ceil(len(signals) / (2 * pairs))

    def code(start: int) -> tuple[Any, ...]:
        part = pursuit.code(signals[start : start + size])
        bar.update(len(part[-1]))
        return part

    with progress_bar(len(signals), "Coding signals", show=long) as bar:
        parts = thread_map(code, range(0, len(signals), size), n_jobs=n_jobs)
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
