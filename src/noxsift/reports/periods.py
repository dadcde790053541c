"""Parses years, quarters, months and days as users write them."""

import re
from contextlib import suppress
from datetime import date, timedelta

from noxsift.core.errors import InputError


def parse_period(text: str, parameter: str) -> tuple[date, date]:
    """Return the first and last day of the period `text`, a value of the option `parameter`.

    >>> [str(day) for day in parse_period("2013Q2", "from_")]
    ['2013-04-01', '2013-06-30']
    """
    normalized = text.strip().lower()
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}", normalized):
            return _get_month_range(int(normalized), 1, 12)
        if match := re.fullmatch(r"(\d{4})[ -]?q([1-4])", normalized):
            return _get_month_range(int(match[1]), 3 * int(match[2]) - 2, 3)
        if match := re.fullmatch(r"(\d{4})-(\d\d?)", normalized):
            return _get_month_range(int(match[1]), int(match[2]), 1)
        # The pattern excludes ISO weeks, which `fromisoformat` would reduce to their Monday.
        if match := re.fullmatch(r"([\d-]+)( 00:00:00)?", normalized):
            day = date.fromisoformat(match[1])
            return day, day
    raise InputError(
        "invalid_period",
        t"{parameter:option} needs a date such as 2013, 2013q2 or 2013-04-30, not {text!r}.",
        parameter=parameter,
    )


def _get_month_range(year: int, first_month: int, month_count: int) -> tuple[date, date]:
    years, months = divmod(first_month + month_count - 1, 12)
    return date(year, first_month, 1), date(year + years, months + 1, 1) - timedelta(days=1)
