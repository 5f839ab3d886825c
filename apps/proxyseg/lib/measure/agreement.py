"""Whether measurements from two sets of masks agree, across cases."""

import numpy as np
from scipy import special

LEAST_CASES = 2
CLOSE_PERCENT = 5


def icc(ratings: np.ndarray) -> tuple[float, float, float] | None:
    """ICC(2,1), absolute agreement, with its 95% interval (McGraw and Wong, 1996).

    `ratings` has a row for each case and a column for each rater. None if nothing varies.
    """
    n, k = ratings.shape
    centred = ratings - ratings.mean()
    by_case, by_rater = centred.mean(1, keepdims=True), centred.mean(0)
    cases, raters = k * (by_case**2).sum() / (n - 1), n * (by_rater**2).sum() / (k - 1)
    error = ((centred - by_case - by_rater) ** 2).sum() / ((n - 1) * (k - 1))
    total = cases + (k - 1) * error + k * (raters - error) / n
    if not np.ptp(ratings) or total <= 0:
        return None
    value = (cases - error) / total
    if value > 1 - 1e-12:
        return 1.0, 1.0, 1.0
    a = k * value / (n * (1 - value))
    b = 1 + a * (n - 1)
    spread = (a * raters) ** 2 / (k - 1) + (b * error) ** 2 / ((n - 1) * (k - 1))
    freedom = (a * raters + b * error) ** 2 / spread if spread else np.nan
    f_low, f_high = special.fdtri(n - 1, freedom, 0.975), special.fdtri(freedom, n - 1, 0.975)
    rest = k * raters + (k * n - k - n) * error
    with np.errstate(all="ignore"):
        low = n * (cases - f_low * error) / (f_low * rest + n * cases)
        high = n * (f_high * cases - error) / (rest + n * f_high * cases)
    return float(value), float(low), float(high)


def grade(value: float) -> str:
    return "poor" if value < 0.5 else "moderate" if value < 0.75 else "good" if value <= 0.9 else "excellent"


def agreement(predicted: np.ndarray, truth: np.ndarray) -> dict[str, float | str | None]:
    """ICC, Bland-Altman bias and limits, a paired t-test, and the shares within, over and under 5%."""
    differences = predicted - truth
    count, bias, spread = len(differences), differences.mean(), differences.std(ddof=1)
    value, low, high = icc(np.stack([predicted, truth], 1)) or (None, None, None)
    margin = np.abs(truth) * CLOSE_PERCENT / 100
    close = (np.abs(differences) < margin) | (differences == 0)
    with np.errstate(all="ignore"):
        t = bias / spread * np.sqrt(count)
        bias_percent = (100 * differences / np.abs(truth)).mean()
    figures = {
        "icc": value,
        "icc_low": low,
        "icc_high": high,
        "bias": bias,
        "bias_percent": bias_percent,
        "limit_low": bias - 1.96 * spread,
        "limit_high": bias + 1.96 * spread,
        "t": t,
        "p": 2 * special.stdtr(count - 1, -abs(t)),
        "within_5_percent": close.mean(),
        "over_5_percent": (~close & (differences > 0)).mean(),
        "under_5_percent": (~close & (differences < 0)).mean(),
    }
    finite = {
        key: float(each) if each is not None and np.isfinite(each) else None for key, each in figures.items()
    }
    return {"cases": count, "grade": None if value is None else grade(value), **finite}
