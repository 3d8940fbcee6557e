"""Which faults a residual could show if it is smaller than those in training."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from .._core.arrays import BoolArray, FloatArray
from ._signatures import Noise, Rays

_BEND = 0.03  # the share of its length by which a small fault may stray from its ray
_DRAWS = 2000
_MARGIN = 0.75  # on the rate of misses, for the sampling error of the draws
_RAREST = 0.02  # the least rate that so many draws can measure


class SmallFaultTest:
    """A likelihood-ratio test of each fault, at any size from zero up to its usual range, against the best ray.

    The critical value is the largest that simulated faults of three such sizes need, so that the true fault
    is rejected at no more than the rate ``miss``. Several ``noises`` are those of residuals laid side by side,
    and ``variances`` are those of the whitened rows.
    """

    def __init__(self, rays: Rays, noises: Sequence[Noise], variances: FloatArray, miss: float) -> None:
        self.noises, self.deviations = noises, np.sqrt(variances)
        self.directions = rays.directions / self.deviations
        self.lengths = np.maximum(np.vecdot(self.directions, self.directions), 1e-300)
        spreads = np.sqrt(rays.variances)
        self.one_sided = rays.means >= spreads / 2
        self.largest = np.maximum(rays.means - spreads, np.hypot(rays.means, spreads) / 2)

        rng, faults = np.random.default_rng(0), np.arange(_DRAWS) % len(spreads)
        # Drawn by sensor, because rounding decides how equal variances share out their axes.
        draws = np.hstack([rng.standard_normal((_DRAWS, len(each.axes))) @ each.axes for each in noises])
        signals = self.largest[faults, None] * self.directions[faults]
        rate = max(_MARGIN * miss, _RAREST)
        needed = 0.0
        for share in (0, 0.5, 1):
            fits, best = self._fits(share * signals + draws)
            needed = max(needed, np.quantile(best[:, 0] - fits[np.arange(_DRAWS), faults], 1 - rate))
        self.critical = needed * chdtri(1, _MARGIN * miss) / chdtri(1, rate)  # no tail here grows faster

    def admit(self, residuals: Sequence[FloatArray]) -> BoolArray:
        """Mark, with shape (n_rows, n_faults), the faults that are not rejected."""
        white = np.hstack([noise.whiten(R) for noise, R in zip(self.noises, residuals, strict=True)])
        fits, best = self._fits(white / self.deviations)
        return np.asarray(fits >= (1 - _BEND**2) * best - self.critical)

    def _fits(self, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the squared length that each small fault explains, and the most that any ray does."""
        along = rows @ self.directions.T
        along = np.where(self.one_sided, np.maximum(along, 0), np.abs(along))
        sizes = np.minimum(along / self.lengths, self.largest)
        return sizes * (2 * along - sizes * self.lengths), (along**2 / self.lengths).max(
            axis=1, keepdims=True
        )
