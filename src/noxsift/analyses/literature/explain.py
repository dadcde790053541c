"""The literature's evidence on one pair: statements, paths and similar labelled pairs."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from noxsift.analyses.literature import paths
from noxsift.analyses.literature.concepts import ConceptMatcher, read_name_map
from noxsift.analyses.literature.pairs import (
    EmbeddingLookup,
    VectorSource,
    deduplicate_pairs,
    open_vectors,
    read_labels,
)
from noxsift.analyses.literature.settings import ExplainSettings
from noxsift.analyses.literature.statements import Statements, read_statements
from noxsift.analyses.literature.vectors import Vectors, read_training_statements
from noxsift.core.columns import Column, index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.io.reader import TableSource
from noxsift.stats.embeddings.binary_vectors import compute_similarity

_COLUMNS = index_columns(
    Column("kind", "text", "Kind", "direct, negated, path (two steps) or similar (labelled pair)."),
    Column("reading", "text", "Reading", "harm, benefit, other or negated; mechanism or context."),
    Column("statement", "text", "Statement", "The statement, a path's first step, or the pair."),
    Column("count", "integer", "Count", "Times that it was stated."),
    Column("denials", "integer", "Negations", "Times that it was negated, which is never support."),
    Column("pmids", "list", "PubMed ids", "Newest first; at most ten for a step of a path."),
    Column("statement_2", "text", "Second statement", "A path's second step."),
    Column("count_2", "integer", "Second count", "Times that the second step was stated."),
    Column("denials_2", "integer", "Second negations", "Times that the second step was negated."),
    Column("pmids_2", "list", "Second PubMed ids", "PubMed ids of the second step."),
    Column("via", "text", "Via", "The intermediate concept between the drug and the event."),
    Column("strength", "number", "Strength", "Product of the counts / mentions of that concept."),
    Column("similarity", "number", "Similarity", "Of the pairs' vectors: 1 if equal, 0 by chance."),
    Column("label", "integer", "Label", "1 for a positive control, 0 for a negative one."),
)
_DTYPES = {"text": pl.String(), "integer": pl.Int64(), "number": pl.Float64()}
_SCHEMA = {name: _DTYPES.get(column.type, pl.List(pl.String)) for name, column in _COLUMNS.items()}
_SCHEMA["label"] = pl.Int8()


def explain_pair(
    drug: str,
    event: str,
    statement_source: TableSource | None,
    vector_source: VectorSource | None,
    controls: TableSource | None,
    settings: ExplainSettings,
) -> ResultData:
    if vector_source is None and (statement_source is None or controls is not None):
        text = t"Give [[statements]], or [[vectors]] with or without [[controls]], or all three."
        raise InputError("explain_inputs_missing", text)
    pair, name_map = pl.DataFrame({"drug": [drug], "event": [event]}), read_name_map(settings)
    vectors = statements = None
    if vector_source is not None:
        vectors = open_vectors(vector_source, settings.encoding)
        if statement_source is None:
            statements = _open_training_statements(vector_source, vectors)
    if statement_source is not None:
        statements = read_statements(statement_source, settings)
    elif settings.max_year is not None:
        text = t"[[max_year]] selects from [[statements]]. Give that file too."
        raise InputError("max_year_without_statements", text)
    tables: dict[str, pl.DataFrame] = {}
    if statements is not None:
        matcher = ConceptMatcher(statements.concepts, name_map)
        tables, messages = _find_links(statements, matcher, pair, settings.top)
    elif controls is not None:
        text = t"Add [[statements]] to see what the literature states."
        messages = [make_info("statements_not_given", text)]
    else:
        text = t"These vectors have no statement file. Give [[statements]] or [[controls]]."
        raise InputError("training_statements_missing", text)
    if vectors is not None and controls is not None:
        lookup = EmbeddingLookup(vectors, ConceptMatcher(vectors.concepts, name_map))
        if statements is None:
            matcher = lookup.matcher
            for name in (drug, event):
                matcher.require_concept(name, vectors.source)
        tables["similar"], label_messages = _find_similar_pairs(lookup, pair, controls, settings)
        messages += label_messages
    else:
        text = t"Add [[vectors]] and [[controls]] to see the most similar labelled pairs."
        messages.append(make_info("controls_not_given", text))
    matches, match_messages = matcher.summarize_matches(pair)
    return ResultData(
        f"The literature on {drug} and {event}",
        _stack_tables(tables),
        tables | {"matches": matches},
        settings=settings.to_dict(),
        diagnostics=statements.diagnostics if statements else {},
        messages=[*match_messages, *messages],
        columns=_COLUMNS,
        analysis=AnalysisKind.LITERATURE_EXPLANATION,
    )


def _open_training_statements(vector_source: VectorSource, vectors: Vectors) -> Statements | None:
    if isinstance(vector_source, Vectors):
        statements = vectors.statements
    else:
        statements = read_training_statements(Path(vector_source).expanduser(), vectors)
    text = t"The statements are those that the vectors were trained on."
    if max_year := vectors.manifest.get("max_year"):
        text += t" They were published up to {max_year}."
    if vectors.manifest.get("ablate"):
        text += t" They exclude the citations that [[ablate]] removed."
    return statements and replace(statements, messages=(make_info("training_statements", text),))


def _find_links(
    statements: Statements, matcher: ConceptMatcher, pair: pl.DataFrame, max_paths: int
) -> tuple[dict[str, pl.DataFrame], list[Message]]:
    drug, event = (matcher.require_concept(name, statements.source) for name in pair.row(0))
    if drug == event:
        concept = matcher.concept_names[drug]
        text = t"The drug and the event both match the concept {concept!r}."
        raise InputError("drug_equals_event", text, parameter="event")
    edges = paths.collect_edges(statements, drug, event)
    direct = paths.find_direct_statements(edges, drug, event)
    indirect = paths.find_two_step_paths(edges, statements.concepts, drug, event)
    harm_count, negated_count = (
        int(direct.filter(reading=reading)["count"].sum()) for reading in ("harm", "negated")
    )
    affirmed_count, path_count = int(direct["count"].sum()) - negated_count, indirect.height
    text = (
        t"Stated directly {affirmed_count:count time}, {harm_count:,} of them as harm, and negated "
        t"{negated_count:count time}. Linked through {path_count:count other concept}."
    )
    messages = [*statements.messages, make_info("statement_summary", text)]
    return {"direct": direct, "paths": indirect.head(max_paths)}, messages


def _find_similar_pairs(
    lookup: EmbeddingLookup, pair: pl.DataFrame, controls: TableSource, settings: ExplainSettings
) -> tuple[pl.DataFrame, list[Message]]:
    """Return the nearest labelled pairs by Hamming distance, without `pair` itself."""
    labels, messages = read_labels(controls, settings.encoding)
    labelled, duplicate_messages = deduplicate_pairs(lookup.identify_pairs(labels))
    query, vectors = lookup.identify_pairs(pair), lookup.vectors
    query_rows, labelled_rows = (
        vectors.find_rows(pairs["drug_index"], pairs["event_index"]) for pairs in (query, labelled)
    )
    query_has_vector, has_vector = query_rows[0, 0] >= 0, labelled_rows[:, 0] >= 0
    is_query = labelled["drug_id"] == query["drug_id"]
    is_query &= labelled["event_id"] == query["event_id"]
    for is_positive in labelled["label"].filter(is_query):
        label = "positive" if is_positive else "negative"
        messages.append(make_info("pair_is_labelled", t"The pair itself is labelled {label}."))
    if not query_has_vector:
        text = t"The pair has no vector, so no labelled pair can be compared with it."
        messages.append(make_warning("pair_without_vector", text))
    if missing_count := int((~has_vector).sum()):
        pair_count = labelled.height
        text = t"{missing_count:,} of {pair_count:,} labelled pairs have no vector."
        messages.append(make_warning("incomplete_labelled_pairs", text))
    similarity = compute_similarity(vectors.bind_rows(labelled_rows), vectors.bind_rows(query_rows))
    neighbors = (
        labelled.select("drug", "event", pl.col("label").cast(pl.Int8))
        .with_columns(similarity=similarity)
        .filter(has_vector & query_has_vector & ~is_query.to_numpy())
        .sort("similarity", descending=True, maintain_order=True)
    )
    return neighbors.head(settings.top), [*messages, *duplicate_messages]


def _stack_tables(tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the direct statements, paths and similar pairs under one schema."""
    added_columns: dict[str, dict[str, pl.Expr]] = {
        "direct": {
            "kind": pl.col("reading").replace_strict({"negated": "negated"}, default="direct")
        },
        "paths": {"kind": pl.lit("path")},
        "similar": {
            "kind": pl.lit("similar"),
            "statement": pl.format("{} with {}", "drug", "event"),
            "reading": pl.col("label").replace_strict({1: "positive"}, default="negative"),
        },
    }
    parts = [table.with_columns(**added_columns[name]) for name, table in tables.items()]
    stacked = pl.concat([pl.DataFrame(schema=_SCHEMA), *parts], how="diagonal_relaxed")
    return stacked.select(*_SCHEMA)
