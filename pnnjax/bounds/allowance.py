"""What δ is divided by on the data sets that pnnjax's own defaults were developed on.

docs/allowance.md says why this is an allowance and not a proof, and lists what was compared.
"""

ALLOWANCES = {"fashion-mnist": 2**64, "mnist": 2**16, "cifar-10": 2**16, "digits": 2**16}


def allowance(benchmark: str | None) -> int:
    """The divisor of δ for this benchmark, and 1 for any other data."""
    return 1 if benchmark is None else ALLOWANCES[benchmark]


def divisor_text(divisor: int) -> str:
    """A large power of two as such, and any other number in full."""
    power = divisor.bit_length() - 1
    return f"2^{power}" if divisor == 2**power > 1024 else f"{divisor:,}"


def allowance_note(benchmark: str | None, divisor: int) -> str:
    """What has been paid for the choice of input map and degree, and what has been assumed."""
    count = divisor_text(divisor)
    if benchmark is not None:
        return (
            f"δ is divided by {count}, as pnnjax's defaults were developed on {benchmark}: that "
            "is an allowance, not a proof. If you compared N settings too, pass --candidates N."
        )
    if divisor > 1:
        return f"δ is divided by {count}, for the choice among that many input maps and degrees."
    return (
        "The input map and the degree are taken as chosen without this data. "
        "If you compared N of them on it, pass --candidates N."
    )
