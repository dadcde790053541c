"""Direct statements and two-step paths between a drug and an event."""

import polars as pl

from noxsift.analyses.literature.statements import TRIPLE_COLUMNS, Statements

_NEGATION_PREFIX = r"^(NEG|NOT|NO|NEVER|(DO|DOES|DID|IS|ARE)_NOT)_"
_HARMFUL = ["CAUSES", "PREDISPOSES", "AUGMENTS", "COMPLICATES", "STIMULATES", "PRODUCES", "INDUCES"]
_THERAPEUTIC = ["TREATS", "PREVENTS", "TREATS(INFER)", "TREATS(SPEC)", "PREVENTS(SPEC)"]
_INHIBITORY = ["INHIBITS", "DISRUPTS", "INTERACTS_WITH", "AFFECTS"]
_SYMMETRIC = ["INTERACTS_WITH", "ASSOCIATED_WITH"]
_NON_CAUSAL = [
    *("ADMINISTERED_TO", "COEXISTS_WITH", "DIAGNOSES", "LOCATION_OF", "MANIFESTATION_OF", "USES"),
    *("MEASUREMENT_OF", "MEASURES", "METHOD_OF", "OCCURS_IN", "PART_OF", "PRECEDES", "PROCESS_OF"),
    *("COMPARED_WITH", "DIFFERENT_FROM", "DIFFERENT_THAN", "HIGHER_THAN", "LOWER_THAN", "SAME_AS"),
]
STEP_COLUMNS = ("statement", "count", "denials", "pmids")
_MAX_PMIDS_PER_STEP = 10


def collect_edges(statements: Statements, drug: int, event: int) -> pl.DataFrame:
    """Return each distinct statement that mentions the concept at index `drug` or `event`."""
    endpoints = [drug, event]
    pmids = pl.col("pmid").filter(pl.col("pmid") > 0).unique().sort(descending=True)
    is_incident = pl.col("subject").is_in(endpoints) | pl.col("object").is_in(endpoints)
    edges = (
        statements.rows.filter(is_incident)
        .group_by(TRIPLE_COLUMNS)
        .agg(pl.col("count").cast(pl.Int64).sum(), pmids=pmids.cast(pl.String))
        .collect()
    )
    names, predicate = statements.concepts["concept"], pl.col("predicate")
    edges = edges.with_columns(
        predicate=statements.predicates.gather(edges["predicate"]),
        subject_name=names.gather(edges["subject"]),
        object_name=names.gather(edges["object"]),
    ).with_columns(
        statement=pl.concat_str("subject_name", predicate, "object_name", separator=" "),
        negated=predicate.str.contains(_NEGATION_PREFIX),
    )
    affirmative = predicate.str.replace(_NEGATION_PREFIX, "")
    denials = pl.col("count").filter("negated").sum().over("subject", affirmative, "object")
    return edges.with_columns(denials=pl.when(~pl.col("negated")).then(denials))


def find_direct_statements(edges: pl.DataFrame, drug: int, event: int) -> pl.DataFrame:
    """Return the edges between the drug and the event, with the negated ones last."""
    is_forward = (pl.col("subject") == drug) & (pl.col("object") == event)
    is_backward = (pl.col("subject") == event) & (pl.col("object") == drug)
    conditions = {
        "negated": pl.col("negated"),
        "harm": is_forward & pl.col("predicate").is_in(_HARMFUL),
        "benefit": is_forward & pl.col("predicate").is_in(_THERAPEUTIC),
    }
    readings = (pl.when(condition).then(pl.lit(name)) for name, condition in conditions.items())
    return (
        edges.filter(is_forward | is_backward)
        .sort("negated", "count", "statement", descending=[False, True, False])
        .with_columns(
            reading=pl.coalesce(*readings, pl.lit("other")),
            subject="subject_name",
            object="object_name",
        )
        .select("statement", "reading", "count", "denials", "pmids", *TRIPLE_COLUMNS)
    )


def find_two_step_paths(
    edges: pl.DataFrame, concepts: pl.DataFrame, drug: int, event: int
) -> pl.DataFrame:
    """Return the best path of affirmed statements through each intermediate concept.

    The strength is count₁ × count₂ / mentions of the intermediate concept: the expected number of
    random walks from the drug's statements that reach the event. It down-weights hub concepts.
    """
    first, second = _find_steps(edges, drug, "subject"), _find_steps(edges, event, "object")
    paths = first.join(second, "intermediate", suffix="_2")
    paths = paths.filter(~pl.col("intermediate").is_in([drug, event]))
    intermediates = concepts[paths["intermediate"]]
    # A treatment of the event explains harm only if the drug can inhibit that treatment.
    can_harm = pl.col("is_inhibitory") | ~pl.col("is_therapeutic_2")
    is_mechanism = pl.col("is_causal") & pl.col("is_causal_2") & can_harm
    count_product = pl.col("count").cast(pl.Float64) * pl.col("count_2")
    return (
        paths.with_columns(
            pl.col("pmids", "pmids_2").list.head(_MAX_PMIDS_PER_STEP),
            via=intermediates["concept"],
            reading=pl.when(is_mechanism).then(pl.lit("mechanism")).otherwise(pl.lit("context")),
            strength=count_product / intermediates["mentions"],
        )
        .sort(~is_mechanism, -pl.col("strength"), "statement", "statement_2")
        .unique("intermediate", keep="first", maintain_order=True)
        .select("via", "reading", "strength", *STEP_COLUMNS, pl.col(f"{c}_2" for c in STEP_COLUMNS))
    )


def _find_steps(edges: pl.DataFrame, concept: int, forward_role: str) -> pl.DataFrame:
    """Return the most frequent affirmed edge of each kind between `concept` and each neighbour.

    An edge points from the drug toward the event if `concept` is its `forward_role`.
    """
    subject, predicate = pl.col("subject"), pl.col("predicate")
    is_forward = (pl.col(forward_role) == concept) | predicate.is_in(_SYMMETRIC)
    # "Drug TREATS disease CAUSES event" describes the indication, not an effect of the drug.
    non_causal = _NON_CAUSAL + _THERAPEUTIC if forward_role == "subject" else _NON_CAUSAL
    return (
        edges.filter(~pl.col("negated"), (subject == concept) | (pl.col("object") == concept))
        .with_columns(
            intermediate=pl.when(subject == concept).then("object").otherwise(subject),
            is_causal=is_forward & ~predicate.is_in(non_causal),
            is_inhibitory=predicate.is_in(_INHIBITORY),
            is_therapeutic=predicate.is_in(_THERAPEUTIC),
        )
        .sort("count", "statement", descending=[True, False])
        .unique(["intermediate", "is_causal", "is_inhibitory", "is_therapeutic"], keep="first")
    )
