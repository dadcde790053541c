"""FAERS quarters as integers (year * 4 + quarter - 1), and the names of their archives."""

from noxsift.reports.periods import parse_period

FIRST_QUARTER = 2004 * 4
FIRST_FAERS_QUARTER = 2012 * 4 + 3
"""Earlier quarters come from AERS, the legacy system."""


def parse_quarter(text: str, option: str, *, last: bool = False) -> int:
    """Return the first quarter of the period `text`, or its `last` one."""
    day = parse_period(text, option)[last]
    return day.year * 4 + (day.month - 1) // 3


def format_quarter(quarter: int) -> str:
    return f"{quarter // 4}q{quarter % 4 + 1}"


def format_archive_name(quarter: int) -> str:
    """Return FDA's file name for `quarter`.

    >>> [format_archive_name(parse_quarter(text, "to")) for text in ("2012q3", "2012Q4")]
    ['aers_ascii_2012q3.zip', 'faers_ascii_2012q4.zip']
    """
    system = "faers" if quarter >= FIRST_FAERS_QUARTER else "aers"
    return f"{system}_ascii_{format_quarter(quarter)}.zip"
