"""The options of `records`."""

import datetime as dt
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from noxsift.core.errors import InputError
from noxsift.core.settings import Settings, TextOrNumber

MAX_DAYS = 36_500


@dataclass(frozen=True, kw_only=True)
class RecordsSettings(Settings):
    """The drug-event pairs and the study design."""

    pairs: Path | None = None
    """Table with the columns drug and event, which hold concept ids or names."""
    drug: tuple[TextOrNumber, ...] = ()
    """A drug's concept id or name, instead of a table of pairs. May be repeated."""
    event: tuple[TextOrNumber, ...] = ()
    """An event's concept id or name, paired with each drug. May be repeated."""
    concept_sets: Path | None = None
    """Table (name, concept) that defines a drug or event as any of several concepts."""
    skip_unknown: bool = False
    """Skip and list the pairs whose concepts or event tables are not found, instead of stopping."""
    risk_window: str = "1-30"
    """First and last day at risk, counted after the first exposure."""
    control_window: str = "1-30"
    """First and last control day, counted backwards from the first exposure."""
    washout: int = 183
    """Days for which a person must have been observed before the first exposure."""
    full_windows: bool = False
    """Use only people who are observed throughout both windows."""
    first_event: bool = False
    """Count only each person's first record of an event."""
    from_: TextOrNumber | None = None
    """Use only first exposures in or after this year or day (2015, 2015-06-30)."""
    to: TextOrNumber | None = None
    """Use only first exposures in or before this year or day."""
    drug_table: Literal["drug_era", "drug_exposure"] = "drug_era"
    """Table of exposures. Only drug_exposure has products below the ingredient level."""
    event_table: Literal["condition_occurrence", "condition_era"] = "condition_occurrence"
    """Table of conditions. condition_era merges the records of one episode. Events of other
    domains are read from their own tables."""
    source: str | None = None
    """Name of this database in the result. Default: its own name."""

    def validate(self) -> None:
        self.validate_range("washout", 0, MAX_DAYS)
        if self.risk_days[0] == self.control_days[0] == 0:
            raise InputError(
                "overlapping_windows",
                t"[[risk_window]] and [[control_window]] overlap: both include day 0.",
            )
        start, end = self.period
        if start and end and start > end:
            raise InputError(
                "reversed_period", t"[[from_={self.from_}]] is later than [[to={self.to}]]."
            )

    @property
    def risk_days(self) -> tuple[int, int]:
        return _parse_window(self.risk_window, "risk_window")

    @property
    def control_days(self) -> tuple[int, int]:
        return _parse_window(self.control_window, "control_window")

    @property
    def period(self) -> tuple[dt.date | None, dt.date | None]:
        return _parse_date(self.from_, "from_", "01-01"), _parse_date(self.to, "to", "12-31")


@dataclass(frozen=True, kw_only=True)
class DatabaseOptions(Settings):
    """How to connect to a database and read it."""

    engine: Literal["duckdb", "postgres", "spark"] | None = None
    """Database engine. Default: postgres for a postgresql:// URL, and duckdb for files."""
    schema: str | None = None
    """Schema that holds the tables, in PostgreSQL, Spark or a DuckDB file."""
    vocabulary_schema: str | None = None
    """Schema or directory of concept and concept_ancestor, if they are stored separately."""
    master: str | None = None
    """Spark cluster, such as yarn or spark://host:7077. Default: this machine."""
    threads: int | None = None
    """Number of threads for DuckDB or a local Spark. Default: one per core."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in dates such as 01/02/2024."""
    encoding: str | None = None
    """Encoding of text files, if it is not detected."""

    def validate(self) -> None:
        self.validate_range("threads", 1, 1024)


def _parse_window(text: str, parameter: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,5})\s*-\s*(\d{1,5})\s*", text)
    if not match or not int(match[1]) <= int(match[2]) <= MAX_DAYS:
        raise InputError(
            "invalid_window",
            t"{parameter:option} takes two numbers of days up to {MAX_DAYS:,}, the smaller first, "
            t"such as 1-30, not {text!r}.",
            parameter=parameter,
        )
    return int(match[1]), int(match[2])


def _parse_date(text: str | None, parameter: str, default_month_day: str) -> dt.date | None:
    if text is None:
        return None
    # `fromisoformat` would reduce an ISO week to its Monday.
    if "W" not in text:
        with suppress(ValueError):
            return dt.date.fromisoformat(f"{text}-{default_month_day}" if len(text) == 4 else text)
    raise InputError(
        "invalid_period",
        t"{parameter:option} takes a year or a day such as 2015-06-30, not {text!r}.",
        parameter=parameter,
    )
