"""Declarations of result columns."""

from dataclasses import dataclass
from typing import Literal

type ColumnType = Literal["text", "integer", "count", "number", "boolean", "date", "list"]


@dataclass(frozen=True)
class Column:
    """A column of a result table.

    Attributes
    ----------
    name
        The name in frames and files.
    type
        `count` is a number of reports or patients; any other whole number is an `integer`.
    label
        The heading in HTML reports.
    description
        What the column means.
    """

    name: str
    type: ColumnType
    label: str
    description: str


def index_columns(*columns: Column) -> dict[str, Column]:
    """Return the columns by name. A later one replaces an earlier one of the same name."""
    return {column.name: column for column in columns}


def declare_interval(name: str, label: str, description: str) -> tuple[Column, Column, Column]:
    """Declare an estimate and its 95% bounds, `name_lower` and `name_upper`."""
    return (
        Column(name, "number", label, description),
        Column(f"{name}_lower", "number", f"{label} lower", f"{label}: lower 95% bound."),
        Column(f"{name}_upper", "number", f"{label} upper", f"{label}: upper 95% bound."),
    )


DRUG = Column("drug", "text", "Drug", "The drug or class.")
EVENT = Column("event", "text", "Event", "The term or group of terms.")
N_CASES = Column("n_cases", "count", "Cases", "Reports with the exposure and the event.")
N_EXPOSED = Column("n_exposed", "count", "Exposed reports", "Reports with the exposure.")
N_EVENT = Column("n_event", "count", "Event reports", "Reports with the event.")
N_TOTAL = Column("n_total", "count", "All reports", "All reports in the comparison.")
