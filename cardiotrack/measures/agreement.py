"""How well two methods agree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from cardiotrack.arrays import Floats
from cardiotrack.messages import InputError

FEWEST_PAIRS = 3


@dataclass(frozen=True)
class Agreement:
    """Bland-Altman statistics of measured minus reference, and the regression on the reference."""

    count: int
    bias: float
    sd: float
    mean_absolute: float
    slope: float
    intercept: float
    r: float
    """Pearson's correlation. It and the line are NaN where the values do not vary."""

    @property
    def limits(self) -> tuple[float, float]:
        """The 95 % limits of agreement."""
        return self.bias - 1.96 * self.sd, self.bias + 1.96 * self.sd


def _pairs(first: ArrayLike, second: ArrayLike) -> tuple[Floats, Floats]:
    a, b = np.ravel(first).astype(float), np.ravel(second).astype(float)
    if len(a) != len(b):
        raise InputError(f"Cannot pair {len(a)} values with {len(b)}.")
    complete = np.isfinite(a) & np.isfinite(b)
    return a[complete], b[complete]


def agreement(measured: ArrayLike, reference: ArrayLike) -> Agreement:
    """Bland-Altman statistics of paired values in one unit. Incomplete pairs are left out.

    >>> agreement([2, 4, 6], [1, 2, 3]).bias
    2.0
    """
    y, x = _pairs(measured, reference)
    if len(x) < FEWEST_PAIRS:
        raise InputError(f"Agreement needs at least {FEWEST_PAIRS} pairs, and there are {len(x)}.")
    (xx, xy), (_, yy) = np.cov(x, y)
    slope = xy / xx if xx else np.nan
    return Agreement(
        count=len(x),
        bias=float((y - x).mean()),
        sd=float((y - x).std(ddof=1)),
        mean_absolute=float(np.abs(y - x).mean()),
        slope=float(slope),
        intercept=float(y.mean() - slope * x.mean()),
        r=float(xy / np.sqrt(xx * yy)) if xx and yy else np.nan,
    )


def paired_p_value(first: ArrayLike, second: ArrayLike) -> float:
    """The two-sided paired t-test's p; NaN with too few pairs, or differences that do not vary."""
    from scipy import stats

    a, b = _pairs(first, second)
    if len(a) < FEWEST_PAIRS or not np.ptp(a - b):
        return np.nan
    return float(stats.ttest_rel(a, b).pvalue)
