"""The options that name vocabulary files and choose the event."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from noxsift.core.errors import InputError
from noxsift.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class VocabularyOptions(Settings):
    """How drug names and event terms are mapped and grouped."""

    atc: Path | None = None
    """Table of ATC codes and names. It names the drug classes and assigns ingredients to them."""
    tree: Path | None = None
    """Table with the columns child and parent, for a drug hierarchy other than ATC."""
    drug_groups: Path | None = None
    """Table with the columns drug and group, for your own drug classes. They may overlap."""
    dictionary: tuple[Path, ...] = ()
    """Table of drug names and ingredients: your own, an edited file of `names`, or DiAna's."""
    drug_names: Literal["auto", "written", "cleaned", "ingredients"] = "auto"
    """`auto` maps medicines to ingredients; `cleaned` keeps brands; `written` changes nothing."""
    unsplit: tuple[str, ...] = ()
    """A combination product to count as one drug, such as levodopa/carbidopa. May be repeated."""
    event_groups: tuple[Path, ...] = ()
    """A list of terms, a table of group and term, FDA's medical queries or a MedDRA directory."""

    def validate(self) -> None:
        # Product names are matched without leading punctuation, which would drop a negation.
        for name in self.unsplit:
            if name.lstrip().startswith(tuple("!-~^<>=")):
                text = t"[[unsplit]] takes a product name and no operator, not {name!r}."
                raise InputError("unexpected_operator", text)


@dataclass(frozen=True, kw_only=True)
class EventOptions(Settings):
    """Which reports are the cases."""

    event: tuple[str, ...] = ()
    """The term of the adverse event. If repeated, a report with any of the terms is a case."""
    event_group: tuple[str, ...] = ()
    """The name of a group of terms in the file of event groups. May be repeated."""
    scope: Literal["narrow", "broad"] = "narrow"
    """Which terms of a group count. A broad search includes the narrow terms."""
