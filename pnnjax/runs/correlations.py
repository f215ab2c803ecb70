"""Which measures rank a sweep's runs as their gaps do, after Jiang et al. (2020)."""

import math
from collections.abc import Sequence
from typing import Any

from pnnjax.errors import PnnjaxError

Frame = Any

_DIGITS = 4


def rank_correlations(frame: Frame, varied: Sequence[str], gap: str) -> Frame:
    """Compute `Sweep.correlations` from the sweep's `frame`."""
    import pandas

    if gap not in frame or not pandas.api.types.is_numeric_dtype(frame[gap]):
        raise PnnjaxError(
            f"{gap!r} is no column of numbers; finish the sweep, or use one of {', '.join(frame)}"
        )
    frame = frame[frame[gap].notna()]
    if len(frame) < 2:
        raise PnnjaxError(
            f"fewer than two runs have {gap}; finish the sweep, and give it test rows"
        )
    names = [
        name
        for name in frame
        if name.startswith("log10_") or name.endswith(("_log10_gap_bound", "certificate"))
        if name != "log10_gamma" and frame[name].notna().any()
    ]
    table = {"overall": [_tau(frame, name, gap) for name in names]}
    for setting in varied:
        others = [name for name in varied if name != setting]
        groups = [part for _, part in frame.groupby(others, dropna=False)] if others else [frame]
        taus = pandas.DataFrame([[_tau(part, name, gap) for name in names] for part in groups])
        table[setting] = taus.mean().tolist()
    return pandas.DataFrame(table, index=pandas.Index(names, name="measure"))


def _tau(frame: Frame, name: str, gap: str) -> float:
    """Kendall's τ-b; 0 where the gaps differ and the measure does not, as it then tells nothing."""
    from scipy.stats import kendalltau

    pairs = frame[[name, gap]].dropna().astype(float)
    values, gaps = pairs.iloc[:, 0], pairs.iloc[:, 1]
    if gaps.nunique() < 2:
        return math.nan
    # A norm on its radius differs from run to run by rounding alone.
    values = values.round(_DIGITS)
    return float(kendalltau(values, gaps).statistic) if values.nunique() > 1 else 0.0
