"""What δ is divided by on the data sets that pnnjax's own defaults were developed on.

docs/allowance.md says why this is an allowance and not a proof, and lists what was compared.

The features for images came from a search on Fashion-MNIST over these choices, which have fewer
than 2^48 combinations. Centring the features was settled earlier, and is not among them.

- pixel power: 1, 1/2, 1/4
- derivative filter: 2×2, central, Sobel
- orientation bins: 6, 8, 12, 16, 18, 24; signed, unsigned or both
- power of the magnitude: 1, 1/2, 1/4, 1/8
- pooling stride: 2, 3, 4, 7
- pooling width (Gaussian σ): 1, 1.5, 2, 2.5, 3
- power after pooling: 1, 1/2, 1/3, 1/4
- power of each cell's length that it is divided by: 0, 1/2, 1
- floor under that length: 0.01, 0.03, 0.1, 0.3
- share of the mean over bins taken off: 0, 0.5, 0.75, 1
- share of the neighbouring cells' mean taken off: 0, 0.25, 0.5, 0.75
- gradient channel: present or absent
- intensity histogram channel: 1, 4 or 8 bins
- ridge (second-derivative) orientation channel: 4 or 8 bins
- scattering channel (Morlet): 1 or 2 scales, 4 or 8 angles, order 1 or 2
- local binary pattern channel: the 16 patterns of the four neighbours
- weight of each of those four channels: 0, 0.25, 0.5, 0.75, 1, 1.5
- input constant c: 0.5, or c² = exp(−a/D) for a = 0.2, 0.4, …, 3.8
- degree D: 1, 2, 3, 4, 8, 16, 32
"""

ALLOWANCES = {
    "fashion-mnist": 2**64,
    **dict.fromkeys(("mnist", "cifar-10", "digits"), 2**16),
    **dict.fromkeys(("wine", "breast-cancer", "teacher", "sparse-polynomial", "parity"), 16),
    "diabetes": 256,
}


def allowance(benchmark: str | None) -> int:
    """Return the divisor of δ for this benchmark, and 1 for any other data."""
    return 1 if benchmark is None else ALLOWANCES[benchmark]


def divisor_text(divisor: int) -> str:
    """Write a divisor in full, or as 2^k if it is a large power of two."""
    power = divisor.bit_length() - 1
    return f"2^{power}" if divisor == 2**power > 1024 else f"{divisor:,}"


def describe_divisors(
    benchmark: str | None, settings: int, sweep_runs: int = 1, plans: int | None = None
) -> str:
    """Tell the user what δ was divided by, and which choices were assumed to be free.

    Args:
        benchmark: The name of the data set, if it has an allowance.
        settings: The user's candidates, times the allowance.
        sweep_runs: How many runs the sweep has.
        plans: Under `pick_rows`, how many ways of picking were tried; otherwise None.
    """
    choices = "input maps and degrees" if plans is None else "settings"
    why = f"for the choice among that many {choices}"
    if benchmark:
        why = f"to allow for our tuning of the defaults on {benchmark}. That number is a judgement"
    factors = {
        why: settings,
        "for the choice among a sweep's runs": sweep_runs,
        "for the choice of how to pick rows and when to stop": plans or 1,
    }
    sentences: list[str] = []
    for reason, factor in factors.items():
        if factor > 1:
            opening = "It is also" if sentences else "δ is"
            sentences.append(f"{opening} divided by {divisor_text(factor)}, {reason}.")
    if benchmark:
        sentences.append("If you compared N settings too, pass --candidates N.")
    elif settings == sweep_runs == 1:
        chosen = "The input map and the degree" if plans is None else "All your settings"
        sentences.append(
            f"{chosen} are taken as chosen without this data. If you compared N of them on it, "
            "pass --candidates N."
        )
    return " ".join(sentences)
