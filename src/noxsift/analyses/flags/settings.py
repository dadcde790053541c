"""The options that mark rows from the user's reference lists."""

from dataclasses import dataclass
from pathlib import Path

from noxsift.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class FlagOptions(Settings):
    labels: tuple[Path, ...] = ()
    """The events on each drug's label, for the column `labelled`: SIDER, OnSIDES, or a table with
    the columns drug and event. May be repeated."""
    important_events: tuple[Path, ...] = ()
    """The terms for the column `important`: EMA's IME or DME list, or a plain list. May be
    repeated."""
