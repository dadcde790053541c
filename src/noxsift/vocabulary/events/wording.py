"""Compares event terms that are worded differently, and matches indications to terms."""

from itertools import product

import polars as pl

from noxsift.io.normalize import normalize_names
from noxsift.vocabulary.events.terms import EventTerms


def build_word_pattern(alternatives: str) -> str:
    """Match any of the whitespace-separated `alternatives` as whole words. `_` is a space."""
    pattern = "|".join(alternatives.split()).replace("_", " ")
    # Unicode's word classes take far longer to compile.
    return rf"(?-u:\b)(?:{pattern})(?-u:\b)".replace(r"\w", "[a-z0-9]")


# The patterns below are spelt as `_fold_spelling` leaves a name.
_QUALIFIERS = build_word_pattern(
    """of and or the in with to for against prophylaxis prophylactic prevention therapy treatment
    management supportive care acute chronic aggravated exacerbation flare relapse recurrent
    recurrence refractory progression metastatic malignant stage_(?:[iv0-4]+) nos mellitus
    inadequate_control disorder"""
)
_COMPOUNDS = {
    f"{modifier} {noun}": modifier + noun
    for noun, modifiers in {
        "hypertension": "pulmonary portal ocular intracranial",
        "depression": "respiratory marrow",
        "edema": "macular",
        "fibrosis": "cystic",
    }.items()
    for modifier in modifiers.split()
}
_COMPOUNDS["pulmonary arterial hypertension"] = _COMPOUNDS["pulmonary hypertension"]
"""Conditions that are not a kind of their last word."""
_IMPLIED_EVENTS = {
    "antiemetic nausea vomiting": "nausea; vomiting",
    "analgesic analgesia": "pain",
    "antipyretic fever": "pyrexia",
    "laxative": "constipation",
    "antitussive": "cough",
    "antidepressant": "depression",
    "anxiolytic": "anxiety",
    "antiallergic allergy": "hypersensitivity",
    "antacid": "dyspepsia; gastroesophageal reflux disease",
    "antibiotic anti_infective": "infection",
    "anticonvulsant epilepsy": "seizure; convulsion; epilepsy",
    "anticoagulant ^thrombosis": "thrombosis; deep vein thrombosis; pulmonary embolism",
    "sleep_disorder": "insomnia",
    "schizophrenia antipsychotic": "psychotic disorder",
    "neutropenia colony_stimulating": "febrile neutropenia; neutrophil count decreased",
    "thrombocytopenia": "platelet count decreased",
    "anemia": "hemoglobin decreased",
    "hypertension antihypertensive": "hypertension; blood pressure increased",
    "hypotension shock": "hypotension; blood pressure decreased",
    "diabetes(?:_mellitus|$) hyperglycemia": "hyperglycemia; blood glucose increased",
    "hypercholesterolemia hyperlipidemia": "blood cholesterol increased",
    r"cancer tumor myeloma \w*(?:carcin|lymph|melan|sarc|blast)oma": "neoplasm progression",
}
"""For the words of an indication, the events that it implies without naming them."""


def _fold_spelling(names: pl.Series) -> pl.Series:
    """Remove punctuation, and the differences between British and American spelling."""
    names = normalize_names(names.cast(pl.String)).str.replace_all(r"['^]", "")
    names = names.str.replace_all(r"[[:punct:]\s&&[^+]]+", " ").str.strip_chars()
    return names.str.replace_many(["ae", "oe", "our", "isation"], ["e", "e", "or", "ization"])


def match_terms(names: pl.Series, terms: EventTerms) -> pl.DataFrame:
    """Return `name` and `term` for each of `names` that is a term, in any spelling or word order.

    >>> terms = EventTerms(["Oedema peripheral"])
    >>> match_terms(pl.Series(["peripheral edema", "Edema"]), terms).rows()
    [('peripheral edema', 0)]
    """

    def build_keys(values: pl.Series) -> pl.Series:
        return _fold_spelling(values).str.split(" ").list.sort().list.join(" ")

    names = names.drop_nulls().unique()
    preferred = _get_preferred_terms(names, terms)
    known = pl.DataFrame({"key": build_keys(pl.Series(terms.names, dtype=pl.String))})
    queries = pl.DataFrame({"name": names, "key": build_keys(preferred)})
    return queries.join(known.with_row_index("term"), on="key").select("name", "term")


def normalize_conditions(names: pl.Series) -> pl.Series:
    """Reduce each name to its sorted words, without qualifiers.

    >>> normalize_conditions(pl.Series(["Back pain", "Chronic pain, back"])).n_unique()
    1
    """
    return _extract_words(names).list.unique().list.sort().list.join(" ")


def match_indications(indications: pl.Series, terms: EventTerms) -> pl.DataFrame:
    """Return the `index` of each of `indications` with each `term` that it names or implies.

    Semicolons separate the entries of an indication. A term matches an entry that has all its
    words, apart from qualifiers such as "recurrent".

    >>> terms = EventTerms(["Nausea", "Pain", "Respiratory depression"])
    >>> cells = pl.Series(["Prophylaxis of nausea and vomiting", "Depression; Back pain"])
    >>> match_indications(cells, terms).sort("index").rows()
    [(0, 0), (1, 1)]
    """
    entries = pl.DataFrame({"text": indications.str.split(";")}).with_row_index()
    entries = entries.explode("text", empty_as_null=False)
    texts = entries["text"].unique()
    names = _get_preferred_terms(texts, terms)
    folded, phrases = _fold_condition(names), list(zip(texts, names, strict=True))
    for words, events in _IMPLIED_EVENTS.items():
        implying = texts.filter(folded.str.contains(build_word_pattern(words)))
        phrases += product(implying, events.split("; "))
    queries = pl.DataFrame(phrases, {"text": pl.String, "name": pl.String}, orient="row")
    queries = queries.with_columns(words=_extract_words(queries["name"])).with_columns(word="words")
    known = pl.DataFrame({"term_words": _extract_words(pl.Series(terms.names, dtype=pl.String))})
    # Joining on a term's longest word leaves few candidates.
    longest = pl.element().sort_by(pl.element().str.len_bytes())
    known = known.with_row_index("term").with_columns(
        word=pl.col("term_words").list.eval(longest).list.last()
    )
    candidates = queries.explode("word", empty_as_null=False).join(known, on="word")
    matches = candidates.filter(pl.col("term_words").list.set_difference("words").list.len() == 0)
    return entries.join(matches, on="text").select("index", "term").unique()


def _get_preferred_terms(names: pl.Series, terms: EventTerms) -> pl.Series:
    preferred = map(terms.preferred_terms.get, normalize_names(names), names)
    return pl.Series(list(preferred), dtype=pl.String)


def _fold_condition(names: pl.Series) -> pl.Series:
    return _fold_spelling(names).str.replace_many(_COMPOUNDS)


def _extract_words(names: pl.Series) -> pl.Series:
    words = _fold_condition(names).str.replace_all(_QUALIFIERS, "").str.extract_all(r"\S+")
    return words.list.eval(pl.element().str.strip_suffix("s"))
