"""Keep text as text in the CSV files that pnnjax writes."""

import re

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def safe_cell(value: object) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    >>> safe_cell("=1+1"), safe_cell(-1.5), safe_cell("cat")
    ("'=1+1", '-1.5', 'cat')
    """
    text = str(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return "'" + text if risky and not _NUMBER.fullmatch(text) else text
