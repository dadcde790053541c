"""Joins the label, the vector and the measures of each drug-event pair."""

import re
from dataclasses import dataclass, replace
from os import PathLike
from typing import Self

import numpy as np
import polars as pl

from noxsift.analyses.literature.concepts import PAIR_ROLES, ConceptMatcher, read_name_map
from noxsift.analyses.literature.measures import MeasureTable, get_text_path, read_measures
from noxsift.analyses.literature.models import PairFeatures
from noxsift.analyses.literature.settings import PairModelSettings
from noxsift.analyses.literature.text_vectors import PAIR_QUERY_PATTERN, read_text_vectors
from noxsift.analyses.literature.vectors import Vectors, read_archive
from noxsift.core.arrays import Bools, Ints
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning
from noxsift.core.result import ResultData
from noxsift.io.encoding import read_text
from noxsift.io.files import ZIP_SIGNATURE, open_bytes, require_file
from noxsift.io.reader import TableSource
from noxsift.vocabulary.controls import read_controls

type VectorSource = str | PathLike[str] | Vectors

PAIR_ID_COLUMNS = ("drug_id", "event_id")
MAX_LABELLED_PAIRS = 5000
_LABELLED_QUERY = re.compile(rf"([01])\t{PAIR_QUERY_PATTERN}(\t.*)?")


@dataclass(frozen=True)
class EmbeddingLookup:
    """Finds the vectors and measures of named pairs."""

    vectors: Vectors
    matcher: ConceptMatcher
    measures: MeasureTable | None = None

    def identify_pairs(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Add `drug_key`, `drug_index`, `drug_concept` and `drug_id`, and the same for `event`.

        The id is the concept. For an unmatched name it is the key, prefixed to avoid collisions.
        """
        for role in PAIR_ROLES:
            matches = self.matcher.match(pairs[role]).select(
                "key", "index", "concept", id=pl.coalesce("concept", "\n" + pl.col("key"))
            )
            pairs = pairs.hstack(matches.select(pl.all().name.prefix(f"{role}_")))
        return pairs

    def find_measure_rows(self, pairs: pl.DataFrame) -> pl.Series:
        """Return the row of `measures` for each identified pair: by name, or else by concept."""
        if self.measures is None:
            return pl.repeat(None, pairs.height, dtype=pl.UInt32, eager=True)
        measured = self.identify_pairs(self.measures.pairs).with_row_index("row")
        by_name, by_concept = (
            pairs.select(keys).join(
                measured.select("row", *keys).unique(keys, keep="none"),
                keys,
                how="left",
                maintain_order="left",
            )["row"]
            for keys in (("drug_key", "event_key"), PAIR_ID_COLUMNS)
        )
        return by_name.fill_null(by_concept)

    def build_features(self, pairs: pl.DataFrame, measure_rows: pl.Series) -> PairFeatures:
        """Build the features of identified pairs, given the output of `find_measure_rows`."""
        vector_rows = self.vectors.find_rows(pairs["drug_index"], pairs["event_index"])
        values = self.measures.values if self.measures else np.zeros((0, 0))
        # Row -1 is an appended row of missing values.
        values = np.vstack([values, np.full((1, values.shape[1]), np.nan)])
        indices = measure_rows.cast(pl.Int64).fill_null(-1).to_numpy()
        return PairFeatures(self.vectors, vector_rows, values[indices])


@dataclass(frozen=True)
class LabelledPairs:
    lookup: EmbeddingLookup
    pairs: pl.DataFrame
    """`drug`, `event`, `label` and the columns of `EmbeddingLookup.identify_pairs`."""
    features: PairFeatures
    messages: list[Message]

    def __getitem__(self, mask: Bools) -> Self:
        return replace(self, pairs=self.pairs.filter(mask), features=self.features[mask])

    @property
    def labels(self) -> Bools:
        return self.pairs["label"].to_numpy()

    def encode_groups(self, role: str) -> Ints:
        """Return a code for the drug, or the event, of each pair."""
        return self.pairs[f"{role}_id"].rank("dense").to_numpy()

    def select_complete(self, min_per_class: int) -> Self:
        """Keep the pairs that have a vector and, if any were given, measures."""
        missing_masks = {"vector": ~self.features.has_vector}
        if self.lookup.measures:
            missing_masks["measures"] = ~self.features.has_measures
        messages = []
        for feature, mask in missing_masks.items():
            if missing_count := int(mask.sum()):
                examples = _format_pairs(self.pairs.filter(mask))
                text = t"No {feature} for {missing_count:count labelled pair}: {examples:list 3}."
                # The names are those of the controls, not of any patient's record.
                messages.append(make_warning("incomplete_labelled_pairs", text, shareable=True))
        complete = self[~np.any(list(missing_masks.values()), axis=0)]
        positive_count, negative_count = int(complete.labels.sum()), int((~complete.labels).sum())
        if min(positive_count, negative_count) < min_per_class:
            causes = messages and messages + self.lookup.matcher.summarize_matches(self.pairs)[1]
            remedy = t"{causes}" if causes else t"Add labelled pairs."
            raise InputError(
                "too_few_labelled_pairs",
                t"Too few usable labelled pairs: {positive_count:,} positive and "
                t"{negative_count:,} negative, where {min_per_class} of each are needed. {remedy}",
                parameter="controls",
            )
        return replace(complete, messages=[*self.messages, *messages])


def open_vectors(source: VectorSource, encoding: str | None = None) -> Vectors:
    """Return `source` if it holds vectors, or read an archive or Semantic Vectors text file."""
    if isinstance(source, Vectors):
        return source
    with open_bytes(path := require_file(source)) as file:
        header = file.read(64)
    if header.startswith(ZIP_SIGNATURE):
        return read_archive(path)
    if header[1:].startswith(b"-vectortype") and header[0] > ord(" "):
        text = t"{path.name} is a Lucene file. Convert it: VectorStoreTranslater -lucenetotext."
        raise InputError("lucene_vectors", text, parameter="vectors")
    return read_text_vectors(path, encoding)


def read_labelled_pairs(
    vectors: VectorSource,
    controls: TableSource,
    measures: TableSource | ResultData | None,
    settings: PairModelSettings,
) -> LabelledPairs:
    """Read the inputs of a classifier. The result does not depend on the order of their rows."""
    labels, messages = read_labels(controls, settings.encoding)
    if labels["label"].n_unique() < 2:
        pair_count, label = labels.height, "positive" if labels["label"][0] else "negative"
        text = t"All {pair_count:,} labelled pairs are {label}. Add pairs with the other label."
        raise InputError("single_class_labels", text, parameter="controls")
    if measures is None and settings.measure:
        text = t"[[measure]] names a column of [[measures]]. Give that file too."
        raise InputError("measure_without_measures", text)
    embeddings = open_vectors(vectors, settings.encoding)
    measured = None if measures is None else read_measures(measures, settings)
    drug_codes = measured.drug_codes if measured else None
    matcher = ConceptMatcher(embeddings.concepts, read_name_map(settings), drug_codes)
    lookup = EmbeddingLookup(embeddings, matcher, measured)
    pairs, duplicate_messages = deduplicate_pairs(lookup.identify_pairs(labels))
    if (pair_count := pairs.height) > MAX_LABELLED_PAIRS:
        text = t"There are {pair_count:,} labelled pairs. Use at most {MAX_LABELLED_PAIRS:,}."
        raise InputError("too_many_labelled_pairs", text, parameter="controls")
    messages += [*(measured.messages if measured else []), *duplicate_messages]
    features = lookup.build_features(pairs, lookup.find_measure_rows(pairs))
    labelled = LabelledPairs(lookup, pairs, features, messages)
    if measured and not settings.measure:
        _validate_no_label_leakage(labelled, measured)
    return labelled


def deduplicate_pairs(pairs: pl.DataFrame) -> tuple[pl.DataFrame, list[Message]]:
    """Sort identified pairs, and merge synonyms, which would leak between training and test."""
    pairs = pairs.sort(pl.col(*PAIR_ID_COLUMNS).str.to_lowercase(), "drug_key", "event_key")
    if (conflicts := pairs.filter(pl.col("label").n_unique().over(PAIR_ID_COLUMNS) > 1)).height:
        names = _format_pairs(conflicts.head(2))
        text = t"{names:list} match the same two concepts, but have different labels. Remove one."
        raise InputError("conflicting_concept_labels", text, parameter="controls")
    distinct = pairs.unique(PAIR_ID_COLUMNS, keep="first", maintain_order=True)
    duplicate_count = pairs.height - distinct.height
    text = t"Merged {duplicate_count:count labelled pair} into another with the same concepts."
    return distinct, [make_info("labelled_pairs_merged", text)] if duplicate_count else []


def read_labels(source: TableSource, encoding: str | None) -> tuple[pl.DataFrame, list[Message]]:
    """Read a control file, or the paper's lines of a label, a tab and `S(drug)*S(event)`."""
    if path := get_text_path(source):
        lines = read_text(path, encoding).split("\n")
        # The length limit bounds the backtracking of the pattern.
        queries = (line.partition("\t#")[0].strip()[:2000] for line in lines)
        matches = list(map(_LABELLED_QUERY.fullmatch, queries))
        if any(matches):
            for line_number, (line, match) in enumerate(zip(lines, matches, strict=True), start=1):
                if line.strip() and not match:
                    excerpt = line[:80]
                    raise InputError(
                        "invalid_label_line",
                        t"{path.name}, line {line_number}: {excerpt!r} is not 1 or 0, a tab and "
                        t"S(drug)*S(event). Correct it or remove it.",
                        parameter="controls",
                    )
            rows = [match.group(2, 3, 1) for match in matches if match]
            source = pl.DataFrame(rows, [*PAIR_ROLES, "label"], orient="row")
    controls = read_controls(source, encoding)
    if controls.has_drug_pairs:
        text = t"The rows of [[controls]] have two drugs. Give controls of one drug and an event."
        raise InputError("interaction_controls", text)
    return controls.table.select(*PAIR_ROLES, "label"), list(controls.messages)


def _format_pairs(pairs: pl.DataFrame) -> pl.Series:
    return pairs.select(pl.format("{} with {}", *PAIR_ROLES)).to_series()


def _validate_no_label_leakage(labelled: LabelledPairs, measures: MeasureTable) -> None:
    """Reject a measure whose two values correspond exactly to the two labels."""
    for column, values in zip(measures.columns, labelled.features.measures.T, strict=True):
        is_known = ~np.isnan(values)
        values, labels = values[is_known], labelled.labels[is_known]
        combinations = set(zip(values, labels, strict=True))
        if len(values) >= 10 and len(set(values)) == len(set(labels)) == len(combinations) == 2:
            text = t"{measures.source}: {column!r} repeats the labels. Remove that column."
            raise InputError("measure_repeats_labels", text)
