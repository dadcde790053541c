"""Matches drug and event names to the literature's concepts by exact rules, never fuzzily."""

from collections.abc import Mapping

import polars as pl

from noxsift.analyses.literature.settings import ConceptMappingOptions
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning, suggest_names
from noxsift.io.normalize import normalize_names
from noxsift.io.reader import TableSource, read_table
from noxsift.vocabulary.drugs.lexicon import load_spellings
from noxsift.vocabulary.headers import DRUG_HEADERS, EVENT_HEADERS, PAIR_HEADERS
from noxsift.vocabulary.names import NameMatcher

PAIR_ROLES = ("drug", "event")
_MAX_NAMES_WITH_SUGGESTIONS = 3


def normalize_concepts(names: pl.Series) -> pl.Series:
    """Return a key for each name. Semantic Vectors writes `_` for a space and `;` for `|`."""
    texts = names.cast(pl.String)
    distinct = texts.unique()
    keys = normalize_names(distinct.str.replace_many(["_", ";"], [" ", "|"]))
    return texts.replace_strict(distinct, keys, return_dtype=pl.String)


def read_name_map(options: ConceptMappingOptions) -> dict[str, str]:
    """Read `options.names` as a map from the key of a name to the key of its concept."""
    if options.names is None:
        return {}
    headers = ["name", "concept"]
    table = read_table(options.names, expected_headers=headers, encoding=options.encoding)
    names, concepts = (table.read_text(table.require_column([header])) for header in headers)
    rows = pl.DataFrame(
        {"key": normalize_concepts(names), "concept": normalize_concepts(concepts), "name": names}
    )
    rows = rows.drop_nulls().unique(["key", "concept"], maintain_order=True)
    if (conflicts := rows.filter(pl.col("key").is_duplicated())).height:
        source, name = table.name, conflicts["name"][0]
        text = t"{source} maps {name!r} to two concepts. Keep one row."
        raise InputError("conflicting_name_map", text, parameter="names")
    return dict(rows.select("key", "concept").rows())


def read_pairs(source: TableSource, encoding: str | None) -> pl.DataFrame:
    """Read the distinct `drug` and `event` of any table that has them."""
    table = read_table(source, expected_headers=[*DRUG_HEADERS, *EVENT_HEADERS], encoding=encoding)
    columns = {
        role: table.read_required_text(table.require_preferred_column(headers), "name")
        for role, headers in PAIR_HEADERS.items()
    }
    return pl.DataFrame(columns).unique(maintain_order=True)


class ConceptMatcher:
    """Looks up names among concepts.

    Parameters
    ----------
    concepts
        The columns `concept` and `cui`. A match is the index of a row.
    name_map
        From `read_name_map`. It overrides every rule, even if its concept does not exist.
    drug_codes
        In the same form, the name of each drug code. It applies if no rule matches.
    """

    def __init__(
        self,
        concepts: pl.DataFrame,
        name_map: Mapping[str, str],
        drug_codes: Mapping[str, str] | None = None,
    ) -> None:
        self.concept_names = concepts["concept"]
        self._name_map, self._drug_codes = name_map, drug_codes or {}
        self._matcher = NameMatcher(_build_rules(concepts))

    def match(self, names: pl.Series) -> pl.DataFrame:
        """Return each `name` and `key`, with `index`, `concept` and `matched_by` or nulls."""
        rows = names.cast(pl.String).to_frame("name")
        distinct = rows["name"].unique()
        keys = normalize_concepts(distinct)
        mapped_keys, code_keys = (
            keys.replace_strict(mapping, default=None, return_dtype=pl.String)
            for mapping in (self._name_map, self._drug_codes)
        )
        by_name = self._matcher.match(mapped_keys.fill_null(keys))
        code_index = pl.when(mapped_keys.is_null()).then(self._matcher.match(code_keys)["target"])
        index = pl.coalesce(by_name["target"], code_index)
        rule = (
            pl.when(mapped_keys.is_not_null())
            .then(pl.lit("--names"))
            .when(by_name["target"].is_null())
            .then(pl.lit("drug_name"))
            .otherwise(by_name["rule"].cast(pl.String))
        )
        matches = pl.select(
            name=distinct, key=keys, index=index, matched_by=pl.when(index.is_not_null()).then(rule)
        )
        matches = matches.with_columns(concept=self.concept_names.gather(matches["index"]))
        return rows.join(matches, on="name", how="left", maintain_order="left")

    def require_concept(self, name: str, source: str) -> int:
        """Return the index of the concept that `name` matches in the file `source`."""
        index = self.match(pl.Series([name]))["index"].item()
        if index is None:
            suggestions = suggest_names(name, self.concept_names)
            text = t"{source} has no concept {name!r}.{suggestions:suggest} Map it with [[names]]."
            raise InputError("unknown_concept", text)
        return int(index)

    def summarize_matches(self, pairs: pl.DataFrame) -> tuple[pl.DataFrame, list[Message]]:
        """List the concept of each drug and event in `pairs`, with messages on inexact matches."""
        table = pl.concat(
            self.match(pairs[role].unique().sort()).select(
                pl.lit(role).alias("role"), "name", "concept", "matched_by"
            )
            for role in PAIR_ROLES
        )
        messages = []
        inexact = table.filter(pl.col("matched_by") != "name").select("name", "concept")
        if synonyms := [f"{name} = {concept}" for name, concept in inexact.rows()]:
            text = t"Matched to a concept with a different name: {synonyms:list}."
            messages.append(make_info("concept_synonyms", text))
        if unmatched := table.filter(pl.col("concept").is_null())["name"].to_list():
            unmatched_count, name_count, hints = len(unmatched), table.height, t""
            for name in unmatched[:_MAX_NAMES_WITH_SUGGESTIONS]:
                if suggestions := suggest_names(name, self.concept_names):
                    hints += t" For {name!r}, did you mean {suggestions:list}?"
            text = (
                t"{unmatched_count:,} of {name_count:,} names match no concept: {unmatched:list}."
                t"{hints} Map a name to a concept with [[names]]."
            )
            messages.append(make_warning("unmatched_concepts", text))
        return table, messages


def _build_rules(concepts: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return the keys of the concepts under each rule, in order of precedence."""
    key, cui = pl.col("key"), pl.col("cui")
    spellings = pl.DataFrame(list(load_spellings().items()), ["key", "generic"], orient="row")
    synonyms = spellings.select("key", synonyms=key.implode().over("generic"))
    rows = pl.DataFrame(
        {"key": normalize_concepts(concepts["concept"]), "cui": concepts["cui"].str.to_lowercase()}
    )
    rows = rows.with_row_index("target").join(synonyms, "key", how="left")
    rules = {
        "name": key,
        "identifier": cui,
        "other name of the drug": pl.col("synonyms"),
        "inverted name": key.str.replace(r"^([^,|]+), ([^,|]+)$", "$2 $1"),
        "part of a joined name": key.str.split("|"),
        "part of a joined identifier": cui.str.split("|"),
    }
    return {rule: rows.select("target", key=keys) for rule, keys in rules.items()}
