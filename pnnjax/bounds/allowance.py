"""What δ is divided by on the data sets that pnnjax's own defaults were developed on.

docs/allowance.md says why this is an allowance and not a proof, and lists what was compared.
"""

ALLOWANCES = {
    "fashion-mnist": 2**64,
    **dict.fromkeys(("mnist", "cifar-10", "digits"), 2**16),
    **dict.fromkeys(("wine", "breast-cancer", "teacher"), 16),
}


def allowance(benchmark: str | None) -> int:
    """The divisor of δ for this benchmark, and 1 for any other data."""
    return 1 if benchmark is None else ALLOWANCES[benchmark]


def divisor_text(divisor: int) -> str:
    """A large power of two as such, and any other number in full."""
    power = divisor.bit_length() - 1
    return f"2^{power}" if divisor == 2**power > 1024 else f"{divisor:,}"


def allowance_note(benchmark: str | None, divisor: int, sweep_runs: int = 1) -> str:
    """What has been paid for the choice of input map and degree, and what has been assumed.

    `divisor` includes the runs of a sweep.
    """
    own = divisor // sweep_runs
    count = divisor_text(own)
    sweep = f" It is also divided by {sweep_runs:,}, for a sweep's runs." if sweep_runs > 1 else ""
    if benchmark is not None:
        return (
            f"δ is divided by {count}, as pnnjax's defaults were developed on {benchmark}: that "
            "is an allowance, not a proof. If you compared N settings too, pass --candidates N."
        ) + sweep
    if own > 1:
        return (
            f"δ is divided by {count}, for the choice among that many input maps and degrees."
        ) + sweep
    if sweep_runs > 1:
        return f"δ is divided by {sweep_runs:,}, for the choice among a sweep's runs."
    return (
        "The input map and the degree are taken as chosen without this data. "
        "If you compared N of them on it, pass --candidates N."
    )
