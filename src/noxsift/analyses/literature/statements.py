"""Subject-predicate-object statements, with one code for each concept and predicate."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy import sparse

from noxsift.analyses.literature.concepts import (
    PAIR_ROLES,
    ConceptMatcher,
    normalize_concepts,
    read_name_map,
    read_pairs,
)
from noxsift.analyses.literature.settings import StatementOptions
from noxsift.analyses.literature.statement_reader import (
    CONCEPT_ROLES,
    DictionaryEncoder,
    StatementRows,
    read_statement_rows,
)
from noxsift.core.arrays import Bools, Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info
from noxsift.io.reader import TableSource

TRIPLE_COLUMNS = ("subject", "predicate", "object")


@dataclass(frozen=True)
class Statements:
    source: str
    concepts: pl.DataFrame
    """`concept`, `cui` and `mentions`."""
    predicates: pl.Series
    rows: pl.LazyFrame
    """Sorted `subject`, `predicate` and `object` indices, with `count` and `pmid` (0 if none)."""
    semantic_types: pl.DataFrame = field(default_factory=pl.DataFrame)
    """The `mentions` of each concept `index` under each semantic `type`."""
    diagnostics: dict[str, int] = field(default_factory=dict)
    messages: tuple[Message, ...] = ()


def read_statements(
    source: TableSource, options: StatementOptions, ablate: TableSource | None = None
) -> Statements:
    """Read SemMedDB's predications or a table. The result does not depend on the row order.

    `ablate` lists drug-event pairs. Citations that mention both of a pair are removed.
    """
    name_map = read_name_map(options)
    ablated_pairs = None if ablate is None else read_pairs(ablate, options.encoding)
    rows = read_statement_rows(source, options)
    # Each step replaces these arrays one at a time, so that no second copy of them all exists.
    columns = rows.columns
    concepts, predicates = _merge_concept_spellings(rows), _merge_predicate_spellings(rows)
    if ablated_pairs is not None:
        _ablate_citations(rows, ablated_pairs, ConceptMatcher(concepts, name_map))
    concepts = concepts.filter(_compact_codes(columns, CONCEPT_ROLES, concepts.height))
    predicates = predicates.filter(_compact_codes(columns, ("predicate",), len(predicates)))
    semantic_types = _extract_semantic_types(columns, rows.types, concepts.height)
    mentions = sum(
        np.bincount(columns[role], columns["count"], concepts.height) for role in CONCEPT_ROLES
    )
    _sort_rows(columns, concepts.height, len(predicates))
    return Statements(
        rows.source,
        concepts.with_columns(mentions=pl.Series(np.asarray(mentions, np.int64))),
        predicates,
        pl.LazyFrame({name: columns[name] for name in (*TRIPLE_COLUMNS, "count", "pmid")}),
        semantic_types,
        rows.diagnostics,
        tuple(rows.messages),
    )


def count_triples(statements: Statements) -> tuple[Ints, Ints]:
    """Return the distinct triples, as rows of three indices, and the count of each."""
    rows = statements.rows.collect()
    columns = [rows[name].to_numpy() for name in TRIPLE_COLUMNS]
    is_first = np.zeros(rows.height, bool)
    is_first[0] = True
    for column in columns:
        is_first[1:] |= column[1:] != column[:-1]
    counts = np.add.reduceat(rows["count"].to_numpy(), np.flatnonzero(is_first), dtype=np.int64)
    triples = np.empty((len(counts), 3), np.uint32)
    for index, column in enumerate(columns):
        triples[:, index] = column[is_first]
    return triples, counts


def _merge_concept_spellings(rows: StatementRows) -> pl.DataFrame:
    """Recode the concepts in alphabetical order, each under its most frequent spelling."""
    columns = rows.columns
    names = rows.concepts.list_strings(len(rows.cuis) + 1)
    spellings = pl.DataFrame(
        {
            "key": normalize_concepts(names),
            "concept": names.str.replace_all(r"\s+", " "),
            "cui": [rows.cuis.get(code) or None for code in range(len(names))],
            "uses": sum(np.bincount(columns[role], minlength=len(names)) for role in CONCEPT_ROLES),
        },
        schema_overrides={"cui": pl.String},
    )
    concepts = spellings.sort("key", "uses", "concept", descending=[False, True, False])
    concepts = concepts.unique("key", keep="first", maintain_order=True)
    new_codes = concepts["key"].search_sorted(spellings["key"]).to_numpy()
    for role in CONCEPT_ROLES:
        columns[role] = new_codes[columns[role]]
    return concepts.select("concept", "cui")


def _merge_predicate_spellings(rows: StatementRows) -> pl.Series:
    """Recode the predicates in alphabetical order, in upper case with underscores."""
    codes = rows.columns["predicate"]
    spellings = rows.predicates.list_strings(int(codes.max()) + 1)
    spellings = spellings.str.to_uppercase().str.replace_all(r"[\s_-]+", "_")
    predicates = spellings.unique().sort()
    rows.columns["predicate"] = predicates.search_sorted(spellings).to_numpy()[codes]
    return predicates


def _ablate_citations(rows: StatementRows, pairs: pl.DataFrame, matcher: ConceptMatcher) -> None:
    """Remove the citations that mention both of a pair, in one statement or in two."""
    columns = rows.columns
    if not columns["pmid"].any():
        text = t"[[ablate]] removes citations, but {rows.source} has no pmid column."
        raise InputError("ablation_without_citations", text)
    matched = pl.DataFrame({role: matcher.match(pairs[role])["index"] for role in PAIR_ROLES})
    matched = matched.drop_nulls()
    _, match_messages = matcher.summarize_matches(pairs)
    if matched.is_empty():
        text = t"No pair of [[ablate]] occurs in {rows.source}. {match_messages}"
        raise InputError("ablation_without_matches", text)
    table = pl.DataFrame({name: columns[name] for name in (*CONCEPT_ROLES, "pmid")})

    def find_citations(pair_role: str) -> pl.DataFrame:
        mentions = (
            table.select("pmid", pl.col(role).alias(pair_role)).filter(
                pl.col(pair_role).is_in(matched[pair_role].implode()), pl.col("pmid") > 0
            )
            for role in CONCEPT_ROLES
        )
        return pl.concat(mentions).unique()

    comentions = find_citations("drug").join(find_citations("event"), "pmid")
    pmids = comentions.join(matched, PAIR_ROLES, how="semi")["pmid"]
    is_removed = table["pmid"].is_in(pmids.implode()).to_numpy(writable=True)
    # A statement without a PubMed id counts as its own citation.
    uncited = table.with_row_index().filter(pl.col("pmid") == 0)
    for roles in (CONCEPT_ROLES, CONCEPT_ROLES[::-1]):
        direct = uncited.join(matched, left_on=roles, right_on=PAIR_ROLES, how="semi")
        is_removed[direct["index"].to_numpy()] = True
    if is_removed.all():
        text = t"[[ablate]] leaves no statement of {rows.source}."
        raise InputError("ablation_removes_all", text)
    _select_rows(columns, ~is_removed)
    pair_count, citation_count, row_count = matched.height, pmids.n_unique(), int(is_removed.sum())
    rows.diagnostics.update(citations_ablated=citation_count, rows_ablated=row_count)
    text = t"Ablating {pair_count:count pair} removed {citation_count:count citation}."
    rows.messages += [make_info("citations_ablated", text), *match_messages]


def _select_rows(columns: dict[str, Ints], selection: Bools | Ints) -> None:
    for name in columns:
        columns[name] = columns[name][selection]


def _compact_codes(columns: dict[str, Ints], names: tuple[str, ...], code_count: int) -> Bools:
    """Renumber the codes in the columns `names` without gaps, and return which were in use."""
    is_used = np.zeros(code_count, bool)
    for name in names:
        is_used[columns[name]] = True
    new_codes = (np.cumsum(is_used) - 1).astype(np.uint32)
    for name in names:
        columns[name] = new_codes[columns[name]]
    return is_used


def _extract_semantic_types(
    columns: dict[str, Ints], encoder: DictionaryEncoder, concept_count: int
) -> pl.DataFrame:
    """Remove and tabulate the type columns. A cell with several types is divided among them."""
    type_count = max(int(columns[f"{role}_type"].max()) for role in CONCEPT_ROLES) + 1
    weights, shape = columns["count"].astype(np.float64), (concept_count, type_count)
    subjects, objects = (
        sparse.csr_array((weights, (columns[role], columns.pop(f"{role}_type"))), shape)
        for role in CONCEPT_ROLES
    )
    mentions = (subjects + objects).tocoo()
    cells = encoder.list_strings(type_count).str.to_lowercase()
    types = cells.str.extract_all(r"[^\s,;|]([^,;|]*[^\s,;|])?").gather(mentions.col)
    return (
        pl.DataFrame({"index": mentions.row, "type": types, "mentions": mentions.data})
        .with_columns(pl.col("mentions") / pl.col("type").list.len().clip(1))
        .explode("type", empty_as_null=True)
        .sort(pl.all())
        .group_by("index", "type", maintain_order=True)
        .sum()
    )


def _sort_rows(columns: dict[str, Ints], concept_count: int, predicate_count: int) -> None:
    """Sort by subject, predicate and object, packed into one 64-bit key."""
    if concept_count**2 * predicate_count >= 2**63:
        text = t"{predicate_count:,} distinct predicates are too many. Check [[predicate_column]]."
        raise InputError("too_many_predicates", text)
    key = columns["subject"].astype(np.int64)
    for name, size in (("predicate", predicate_count), ("object", concept_count)):
        key *= size
        key += columns[name]
    order = np.argsort(key)
    del key
    _select_rows(columns, order)
