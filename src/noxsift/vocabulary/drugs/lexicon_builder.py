"""Compiles the lexicon from FDA's substance register, a second open source and our corrections.

FDA's UNII names decide what is a substance. The package drug-named-entity-recognition adds brands,
but only of those substances, which excludes its classes, proteins and page titles. A name on which
the sources disagree is left out. `spellings.txt` and `brands.txt` override both.
"""

import bz2
import pickle
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, NoReturn, override

import polars as pl

from noxsift.vocabulary.drugs import words
from noxsift.vocabulary.drugs.tokens import fold_spelling, make_key, strip_dose, strip_qualifiers
from noxsift.vocabulary.drugs.words import CATIONS, IONS, QUALIFIERS, SALTS, SOLVATES

type Ingredients = tuple[str, ...]
"""Lower-case names. Empty for a drug name that is not resolved."""

# UNII tags a name with the lists that it is on.
_DRUG_TAGS = ["inn", "usan", "jan", "ban", "orange book", "purple book", "ema epar"]
_SUBSTANCE_TAGS = [*_DRUG_TAGS, "who-dd", "vandf", "mart.", "usp monograph", "ep monograph"]
_MAX_PRODUCT_LENGTH = 50
_BIOLOGIC = r"mab|cept|stim|ase|alfa|beta|pegol|tecan|dotin|tansine|sirine|vec|cel|toxin[ab]|gon"
BIOSIMILAR_SUFFIX = re.compile(
    rf"((?:{_BIOLOGIC}|insulin \w+)(?: \w+fusp)?)-(?!plus|comp|hctz)[a-z]{{4}}\b"
)
_VAGUE_SUFFIX = re.compile(
    r",? (?:nos|unspecified(?: form)?|dimethyl sulfoxide|propylene glycol(?:ate)?|acetone|salt"
    r"|[sld]-(?:malate|tartrate|lysine|arginine)|dl-lysine|hydrogen (?:sulfate|tartrate|maleate)"
    r"|(?:l-pyroglutamic|fumaric) acid|free (?:base|acid))$"
)
_COMBINATION_WORDS = re.compile(
    r" (?:plus|comp|compound|compositum|duo|hct|d|dm|pm|hc|cold|flu|sinus|cough|\+)(?: |$)|^co "
)
_VACCINE = re.compile(r"vaccine|antigen|toxoid|virus|\bstrain\b")


class Lexicon(NamedTuple):
    """All keys are those of `make_key`."""

    substances: dict[str, str]
    """The ingredient of each non-proprietary name, including those of its salts."""
    products: dict[str, Ingredients]
    """The ingredients of brands and other synonyms. Empty if they differ between products."""
    drugs: frozenset[str]
    """The ingredients that have an official drug name, unlike most foods, plants and chemicals."""
    foods: frozenset[str]
    """The ingredients that are on a list of foods or flavours, even if they are drugs too."""
    respellings: dict[str, str]
    """The English word for each result of `fold_spelling`."""
    words: frozenset[str]
    """Every word of a key, and every word that may accompany one."""


@cache
def load_spellings() -> dict[str, str]:
    """Load the international name for each name in `spellings.txt`."""
    return {
        name: generic
        for generic, synonyms in words.iter_entries("spellings.txt")
        for name in (generic, *filter(None, synonyms.split("; ")))
    }


def iter_brands() -> Iterator[tuple[str, Ingredients]]:
    for ingredients, brands in words.iter_entries("brands.txt"):
        for brand in brands.split("; "):
            yield brand, () if ingredients == "?" else tuple(ingredients.split(" + "))


def strip_salts(name: str, drugs: Container[str]) -> str:
    """Remove the salts, solvates and biosimilar suffix of `name`, unless the salt is the drug.

    >>> [strip_salts(n, ()) for n in ("metoprolol tartrate", "magnesium sulfate heptahydrate")]
    ['metoprolol', 'magnesium sulfate']
    """
    spellings = load_spellings()
    while name not in spellings and (base := _strip_salt(name, drugs)):
        name = base
    return name


def _strip_salt(name: str, drugs: Container[str]) -> str | None:
    # Gadoxetate is the anion of gadoxetic acid, but fenofibrate is a drug of its own.
    acid = f"{name[:-3]}ic acid"
    if name.endswith("ate") and acid in drugs and name not in drugs and name not in SALTS:
        return acid
    if "-" in name and (base := BIOSIMILAR_SUFFIX.sub(r"\1", name)) != name:
        return base
    first_word, _, tail = name.partition(" ")
    if not tail:
        return None
    if first_word == "anhydrous":
        return tail
    is_known_anion = tail in load_spellings() or acid.partition(" ")[2] in drugs
    if first_word in CATIONS and tail.endswith("ate") and is_known_anion and tail not in SALTS:
        return tail
    head, _, last_word = name.rpartition(" ")
    if suffix := _VAGUE_SUFFIX.search(name):
        head, last_word = name[: suffix.start()], suffix[0].split()[-1]
    head = head.rstrip(",")
    if last_word in SOLVATES or last_word in ("hydrochloride", "nos", "unspecified", "form"):
        return head
    # An unlisted anion, as in "loteprednol etabonate", unless it is a second drug.
    is_anion = last_word.endswith("ate") and head in drugs and last_word not in drugs
    is_anion = is_anion and last_word not in load_spellings() and not re.search(r"\d", name)
    if not (suffix or last_word in SALTS or is_anion):
        return None
    # The salt of an ion or a radical, such as "ferric" or "cetyl", is a substance of its own.
    stem = next((word for word in reversed(head.split()) if word not in SALTS), "")
    is_radical = head not in drugs and re.search(r"(?:yl|ous|ic|ene|ose|\d)$", stem)
    is_ion = not stem or is_radical or (stem in IONS and not (stem == "acid" and head in drugs))
    return None if is_ion else head


def build_lexicon(unii_path: Path, synonyms_path: Path) -> Lexicon:
    spellings, names = load_spellings(), _read_unii_names(unii_path)
    listed = names.filter("is_drug")
    registered = {*listed["display"], *listed.filter("is_official")["name"], *spellings}
    bases = {name: strip_salts(name, registered) for name in names["display"].unique()}
    inns = names.filter(pl.col("name").str.contains(r"^[a-z]+( acid)?$"), tag="inn")
    renames = _index_unambiguous(
        (bases[display], inn)
        for display, inn in inns.select("display", "name").rows()
        if inn not in bases or inn == display
    )
    renames = {base: spellings.get(inn, inn) for base, inn in renames.items()} | spellings
    generic_names = {name: renames.get(base, base) for name, base in bases.items()}
    names = names.with_columns(ingredient=pl.col("display").replace_strict(generic_names))
    drugs = frozenset({*names.filter("is_drug")["ingredient"], *spellings.values()})
    # The salt of a drug is that drug, even if no list has the salt.
    names = names.with_columns(is_drug=pl.col("ingredient").is_in(list(drugs)))
    names = names.filter(pl.col("is_drug") | pl.col("is_listed"))
    generic_names = dict(names.select("display", "ingredient").unique().rows())

    # "Rabies vaccine" is no synonym of one strain's antigen.
    is_antigen = pl.col("ingredient").str.contains(_VACCINE.pattern)
    official = names.filter("is_official", ~is_antigen).select("name", "ingredient", "is_drug")
    tiers = (
        official.filter(~pl.col("is_drug")).drop("is_drug").rows(),
        official.filter("is_drug").drop("is_drug").rows(),
        ((bases[name], ingredient) for name, ingredient in generic_names.items()),
        generic_names.items(),
        zip(generic_names.values(), generic_names.values(), strict=True),
        spellings.items(),
    )
    substances: dict[str, str] = {}
    for tier in tiers:
        substances |= _index_unambiguous((make_key(name), target) for name, target in tier)
    # Romance languages and catalogues reverse two words: acide folique, chloride potassium.
    for key, ingredient in list(substances.items()):
        first_word, _, tail = key.partition(" ")
        if tail == "acid" or (tail.isalpha() and (first_word in IONS or first_word == "insulin")):
            substances.setdefault(f"{tail} {first_word}", ingredient)

    def is_redundant(key: str) -> bool:
        """A salt or a list of substances needs no entry, which would hide a longer name."""
        base, _, last_word = key.rpartition(" ")
        is_salt = last_word in SALTS and base in substances and IONS.isdisjoint(key.split())
        return is_salt or all(part in substances for part in key.split(" + "))

    products = _merge_products(
        _collect_unii_products(names.filter("is_drug", ~pl.col("is_official"))),
        _collect_combinations(names),
        _collect_synonyms(synonyms_path, substances, drugs),
    )
    brands = {make_key(brand): ingredients for brand, ingredients in iter_brands()}
    # A correction of "Synjardy" also applies to "Synjardy XR".
    products = {
        key: ingredients
        for key, ingredients in products.items()
        if not is_redundant(key) and _strip_key(key) not in brands
    } | brands
    for key in brands:
        substances.pop(key, None)
    for word in words.AMBIGUOUS | QUALIFIERS | (SALTS - IONS):
        products.pop(word, None)
        substances.pop(word, None)
    english = {w for key in map(make_key, drugs | spellings.keys()) for w in key.split()}
    english |= {"acid", "vitamin", "chloride", "sulfate", "sodium", "potassium", "calcium"}
    respellings = {fold_spelling(word): word for word in sorted(SALTS, reverse=True)}
    # Words with one folded form are equivalent only if they name one ingredient.
    meanings: dict[str, dict[str, str]] = defaultdict(dict)
    for word in sorted(english):
        if len(word) > 4 or word == "acid":
            meanings[fold_spelling(word)].setdefault(substances.get(word, word), word)
    respellings |= {key: min(found.values()) for key, found in meanings.items() if len(found) == 1}
    respellings |= {fold_spelling("kalium"): "potassium", fold_spelling("natrium"): "sodium"}
    known_words = QUALIFIERS | SALTS | words.DESCRIPTORS | words.MAKER_PREFIXES
    known_words |= set(" ".join([*substances, *products]).split())
    foods = frozenset(names.filter("is_food")["ingredient"])
    return Lexicon(substances, products, drugs, foods, respellings, known_words)


def _read_unii_names(path: Path) -> pl.DataFrame:
    """Return the names of the substances on a list of medicines, and of their possible salts."""
    tag, name = pl.col("tag"), pl.col("Name").str.to_lowercase()
    stem = pl.col("display").str.extract(r"^([a-z]+)(?: |$)")
    return (
        pl.scan_csv(path, separator="\t", quote_char=None, encoding="utf8-lossy", glob=False)
        .filter(pl.col("TYPE") != "sys")
        .select(
            "TYPE",
            "UNII",
            name=name.str.replace(r" \[[a-z .-]+\]$", ""),
            tag=name.str.extract(r" \[([a-z .-]+)\]$").fill_null(""),
            display=pl.col("Display Name").str.to_lowercase(),
        )
        .with_columns(
            is_drug=tag.is_in(_DRUG_TAGS).any().over("UNII"),
            is_food=tag.is_in(["fhfi", "langual"]).any().over("UNII"),
            is_official=tag.is_in(_SUBSTANCE_TAGS),
            is_component=pl.col("name").str.contains(" component "),
        )
        .with_columns(is_listed=(pl.col("is_official") | pl.col("is_component")).any().over("UNII"))
        .filter(pl.col("is_listed") | stem.is_in(stem.filter("is_drug").implode()))
        .filter(pl.col("is_official") | (tag == ""))
        .collect()
    )


def _index_unambiguous[T](pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    values: dict[str, set[T]] = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: found.pop() for key, found in values.items() if key and len(found) == 1}


def _collect_unii_products(names: pl.DataFrame) -> dict[str, set[str]]:
    """Return brands and synonyms, without chemical names. Short ones are mostly abbreviations."""
    length = pl.col("name").str.len_chars()
    is_name = pl.col("name").str.contains(r"^[a-z][a-z0-9 '.-]+$") & ~pl.col("is_component")
    is_long = (length > 4) | ((length == 4) & (pl.col("TYPE") == "bn"))
    rows = names.filter(is_name, is_long, length <= _MAX_PRODUCT_LENGTH)
    products: dict[str, set[str]] = defaultdict(set)
    for name, ingredient in rows.select("name", "ingredient").rows():
        products[make_key(name)].add(ingredient)
    return products


def _collect_combinations(names: pl.DataFrame) -> dict[str, set[str]]:
    """Read the names of the form "BRAND COMPONENT SUBSTANCE"."""
    products: dict[str, set[str]] = defaultdict(set)
    for name, ingredient in names.filter("is_component").select("name", "ingredient").rows():
        first, _, second = name.partition(" component ")
        brand = second.removeprefix("of ") if second.startswith("of ") else first
        products[make_key(strip_dose(brand))].add(ingredient)
    # "Soliqua 100/33" and "Trelegy Ellipta" are also written without their strength or device.
    shortened = ((_strip_key(key), frozenset(ingredients)) for key, ingredients in products.items())
    return {key: set(found) for key, found in _index_unambiguous(shortened).items()} | products


def _strip_key(key: str) -> str:
    tokens = key.split()
    while tokens and (tokens[-1] in QUALIFIERS or not tokens[-1].isalpha()):
        tokens.pop()
    return " ".join(tokens) if len("".join(tokens)) > 3 else ""


class DataOnlyUnpickler(pickle.Unpickler):
    @override
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"The lexicon must not reference the class {module}.{name}.")


def _collect_synonyms(
    path: Path, substances: dict[str, str], drugs: Container[str]
) -> dict[str, set[str]]:
    """Keep the synonyms of each entry whose title, such as "A and B patch", names substances."""

    @cache
    def parse_title(title: str) -> frozenset[str]:
        if (key := make_key(title)) in substances:
            return frozenset([substances[key]])
        title = BIOSIMILAR_SUFFIX.sub(r"\1", re.sub(r" \(.*?\)", "", title))
        keys = map(make_key, re.split(r",? and |, |/", title))
        found = [substances.get(key) or substances.get(strip_qualifiers(key), "") for key in keys]
        return frozenset(found if all(name in drugs for name in found) else ())

    with bz2.open(path) as file:
        titles = DataOnlyUnpickler(file).load()["drug_variant_to_canonical"]
    products: dict[str, set[str]] = {}
    for name, (title, *_) in titles.items():
        if 3 < len(name) <= _MAX_PRODUCT_LENGTH and (ingredients := parse_title(title)):
            products[make_key(name)] = set(ingredients)
    return products


def _merge_products(
    singles: dict[str, set[str]], combinations: dict[str, set[str]], synonyms: dict[str, set[str]]
) -> dict[str, Ingredients]:
    products: dict[str, Ingredients] = {}
    shared: dict[Ingredients, Ingredients] = {}
    for key in sorted(singles.keys() | combinations.keys() | synonyms.keys()):
        single, synonym = singles.get(key, set()), synonyms.get(key, set())
        found = single | synonym
        if components := combinations.get(key):
            found = synonym if synonym > components else components
            # One component can be part of a combination, as tegafur is of TS-1.
            is_valid = len(found) > 1 or found == single | synonym
        elif len(synonym) > 1:
            is_valid = single <= synonym
        else:
            is_valid = len(found) == 1 and not _COMBINATION_WORDS.search(key)
        # A product is never matched in part, so an invalid name need not be listed.
        if is_valid and not any(map(_VACCINE.search, found)) and not words.is_unspecific(key):
            ingredients = tuple(sorted(found))
            products[key] = shared.setdefault(ingredients, ingredients)
    return products
