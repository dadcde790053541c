"""The output of record linkage."""

from dataclasses import dataclass, field, replace

import polars as pl

from noxsift.core.arrays import Ints
from noxsift.core.messages import Message
from noxsift.vocabulary.names import recode

BASIS_DTYPE = pl.Enum(["similarity", "case number", "agency", "user"])
"""What a link rests on: the score, a shared case number, the agency's list or a user's decision."""
CERTAIN, DUPLICATE, SUSPECTED_DESPITE_CONFLICT, SUSPECTED = range(4)
"""The tiers of a pair. A certain one was declared by an agency or a user."""
LINK_SCHEMA = pl.Schema(
    {
        "report": pl.UInt32(),
        "representative": pl.UInt32(),
        "cluster": pl.UInt32(),
        "matched": pl.UInt32(),
        "score": pl.Float32(),
        "basis": BASIS_DTYPE,
    }
)


@dataclass(frozen=True)
class Linkage:
    """The clusters of a set of reports."""

    links: pl.DataFrame = field(default_factory=LINK_SCHEMA.to_frame)
    """A row for each report in a cluster, in the order of `report`.

    `representative` is counted in place of `report`, which is a duplicate if the two differ.
    `cluster` is the most complete of all the reports that may be of this patient, suspected ones
    included. `report` joined the cluster by its link to `matched`, whose `score` is in bits, and
    null for a link by an agency or a user.
    """
    expected_false_matches: float | None = None
    """How many of the duplicates are other patients, by the decoys. None if there are no decoys."""
    messages: tuple[Message, ...] = ()
    decisions: pl.DataFrame | None = None
    """The user's decisions that `links` follows, in `DECISION_SCHEMA`."""

    def renumber(self, indices: Ints | pl.Series) -> Linkage:
        """Replace each report's index i by `indices[i]`."""
        names = ("report", "representative", "cluster", "matched")
        links = self.links.with_columns(recode(name, indices) for name in names)
        return replace(self, links=links.sort("report"))

    @property
    def duplicate_count(self) -> int:
        """The number of reports that another represents."""
        return int((self.links["report"] != self.links["representative"]).sum())

    @property
    def suspected_count(self) -> int:
        """The number of further reports that may repeat a patient."""
        return self.links["representative"].n_unique() - self.links["cluster"].n_unique()

    @property
    def false_match_rate(self) -> float | None:
        if self.expected_false_matches is None or not self.duplicate_count:
            return None
        return min(1.0, self.expected_false_matches / self.duplicate_count)


@dataclass(frozen=True)
class LinkageDecisions:
    """A user's decisions, which override the scores. Both tables have `report` and `group`."""

    confirmed: pl.DataFrame | None = None
    """The reports of one `group` are duplicates."""
    separated: pl.DataFrame | None = None
    """These reports are linked to no report outside their `group`."""

    def renumber(self, indices: Ints) -> LinkageDecisions:
        """Replace each report's index i by `indices[i]`."""
        tables = self.confirmed, self.separated
        report = recode("report", indices)
        return LinkageDecisions(*(t if t is None else t.with_columns(report) for t in tables))
