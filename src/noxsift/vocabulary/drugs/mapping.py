"""Maps the drug names of a data set to ingredients, and records the method for each."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import polars as pl

from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info, make_warning, suggest_names
from noxsift.io.normalize import normalize_names
from noxsift.vocabulary.drugs.atc import find_atc_codes
from noxsift.vocabulary.drugs.dictionary import GENERAL, LISTING, OWN, normalize_dictionary_keys
from noxsift.vocabulary.drugs.lexicon import load_lexicon, load_spellings
from noxsift.vocabulary.drugs.lexicon_builder import Ingredients, strip_salts
from noxsift.vocabulary.drugs.resolver import (
    IngredientResolver,
    get_generic_name,
    parse_ingredient_field,
    resolve_query,
)
from noxsift.vocabulary.drugs.tokens import strip_dose, strip_qualifiers

MAPPING_VERSION = 2
"""Increment it when names map differently, so that existing stores map theirs again."""
UNMAPPED, AS_WRITTEN = "unmapped", "as written"
METHOD_DTYPE = pl.Enum(["dictionary", "ingredient field", "lexicon", AS_WRITTEN, UNMAPPED])
_MIN_AGREEMENT = 0.9
"""The proportion of a name's rows that must state the same ingredients for the rest to get them."""
_MIN_MEDICINE_PROPORTION = 0.25
"""Below this proportion of names that are drugs or have a dose, a table is not about medicines."""
_SAMPLE_SIZE = 400
_MAX_LISTED_NAMES = 8
_COMBINATION = re.compile(" and |combination")

type MappedName = tuple[Ingredients, str]
"""The ingredients of one name, and the method that found them."""


@dataclass(frozen=True)
class DrugMappingConfig:
    """The vocabulary options that affect drug names, with their files read."""

    dictionary: pl.DataFrame
    mode: str = "auto"
    unsplit: Sequence[str] = ()
    substances: Collection[str] = ()
    """The normalised names in the ATC file. A table's names are also looked up among them."""
    fixed: Collection[str] = ()
    """The normalised names that the user's hierarchy or groups need. A table keeps them."""


class DrugNameMapper:
    """Looks names up in the user's entries, the data's `products`, DiAna's entries and the lexicon.

    `ingredients` are names that the data state as such, which only the user's entries rename.
    """

    def __init__(
        self,
        config: DrugMappingConfig,
        edits: Mapping[str, Sequence[str]],
        ingredients: Collection[str],
        products: Mapping[str, Ingredients],
    ) -> None:
        self._unsplit = config.unsplit
        own, general = (
            dict(config.dictionary.filter(kind=kind).select("key", "ingredients").iter_rows())
            for kind in (OWN, GENERAL)
        )
        own |= edits
        targets = sorted({name for names in (*own.values(), *general.values()) for name in names})
        keys = dict(zip(targets, normalize_names(pl.Series(targets, dtype=pl.String)), strict=True))
        get_base = cache(get_generic_name)
        self.own = {
            key: tuple(dict.fromkeys(_unify_spelling(keys[name]) for name in names))
            for key, names in own.items()
        }
        own_targets = sorted({name for names in own.values() for name in names})
        self.own_spellings = {_unify_spelling(keys[name]): name for name in own_targets}
        self._general = {
            key: tuple(dict.fromkeys(get_base(keys[name]) for name in names))
            for key, names in general.items()
            if key not in products and key not in ingredients
        }
        self._ingredients, spellings = {*ingredients, *self.own_spellings}, load_spellings()
        self._products = {
            key: names
            for key, names in products.items()
            if key not in spellings and key not in self._ingredients
        }
        self._has_entries = bool(self.own or self._general or self._products)
        # The user's target "metoprolol succinate" keeps its salt wherever it is the name.
        overrides = {name: (name,) for name in self.own_spellings}
        self._resolver = IngredientResolver(
            self._ingredients,
            self._general | self._products | overrides | self.own,
            translate=config.mode != "cleaned",
        )

    def map_names(self, names: pl.Series) -> list[MappedName]:
        """An unmapped name has one ingredient: itself, without its dose, form and maker."""
        stripped = [strip_dose(name) for name in names.str.replace_all(r"\s+", " ")]
        stripped_keys = normalize_dictionary_keys(pl.Series(stripped, dtype=pl.String))
        resolve = cache(self._resolve)
        mapped = [
            resolve(key) or ((strip_qualifiers(name),), UNMAPPED)
            for name, key in zip(stripped, stripped_keys.to_list(), strict=True)
        ]
        if self._has_entries:
            keys = normalize_dictionary_keys(names).to_list()
            mapped = [self._look_up(key) or row for key, row in zip(keys, mapped, strict=True)]
        return mapped

    def _look_up(self, key: str) -> MappedName | None:
        if key in self.own:
            return self.own[key], "dictionary"
        if key in self._products:
            return self.rename(self._products[key]), "lexicon"
        return (self.rename(self._general[key]), "dictionary") if key in self._general else None

    def _resolve(self, key: str) -> MappedName | None:
        if self._has_entries and (row := self._look_up(key)):
            return row
        # Normalising can reveal a dose, such as one in full-width digits.
        ingredients = self._resolver.resolve_stripped(key if key.isascii() else strip_dose(key))
        if self._general:
            ingredients = _replace_names(ingredients, self._general, self._ingredients)
        return (self.rename(ingredients), "lexicon") if ingredients else None

    def rename(self, ingredients: Ingredients) -> Ingredients:
        """Apply the user's entries to `ingredients`, so that every method gives a drug one name."""
        return (
            _replace_names(ingredients, self.own, self.own_spellings) if self.own else ingredients
        )

    def merge_unsplit(self, mapped: list[Ingredients], keys: pl.Series) -> list[Ingredients]:
        """Replace the ingredients of each unsplit product, wherever they occur, by its name."""
        products = {}
        for name in self._unsplit:
            key = normalize_dictionary_keys(pl.Series([name])).item()
            index = keys.index_of(key)
            ingredients = (
                self.map_names(pl.Series([name]))[0][0] if index is None else mapped[index]
            )
            if len(ingredients) > 1:
                products[frozenset(map(get_generic_name, ingredients))] = (name.strip(),)
            elif index is None:
                suggestions = suggest_names(name, keys)
                raise InputError(
                    "unknown_combination_product",
                    t"[[unsplit]]: {name!r} is not a known combination product. Separate its "
                    t"ingredients by slashes, as in levodopa/carbidopa.{suggestions:suggest}",
                )
        if not products:
            return mapped
        return [products.get(frozenset(map(get_generic_name, names)), names) for names in mapped]


def map_agency_names(names: pl.DataFrame, config: DrugMappingConfig) -> pl.DataFrame:
    """Return `ingredients` and `method` for each row of an agency's drug `names`.

    `names` has `raw_name`, `stated` (the ingredient field), `parent` and `rows` (a count). A name
    with a parent, such as a vaccine, belongs to the agency's own catalogue and stays as written.
    """
    raw_names = names["raw_name"]
    if config.mode == "written":
        return _build_frame([(name,) for name in raw_names], [AS_WRITTEN] * names.height)
    fields, keys = normalize_names(names["stated"]), normalize_dictionary_keys(raw_names)
    parsed_fields = {field: parse_ingredient_field(field) for field in fields.drop_nulls().unique()}
    stated_names = {name for ingredients in parsed_fields.values() for name in ingredients}
    if config.mode == "cleaned":
        parsed_fields = {}
    parsed_fields = {field: found for field, found in parsed_fields.items() if found}
    has_field = fields.is_in(list(parsed_fields)).fill_null(False)
    stated_rows = names.with_columns(stated=fields, key=keys).filter(has_field)
    products = _infer_products(stated_rows, parsed_fields)
    has_parent = names["parent"].is_not_null()

    def map_rows(edits: Mapping[str, Sequence[str]]) -> tuple[DrugNameMapper, list[MappedName]]:
        mapper = DrugNameMapper(config, edits, stated_names, products)
        resolved = iter(mapper.map_names(raw_names.filter(~has_field & ~has_parent)))
        rows: list[MappedName] = []
        for name, key, field, is_catalogued in zip(
            raw_names, keys, fields, has_parent, strict=True
        ):
            row: MappedName
            if is_catalogued:
                row = (name,), AS_WRITTEN
            elif field in parsed_fields:
                row = mapper.rename(parsed_fields[field]), "ingredient field"
            else:
                row = next(resolved)
            rows.append((mapper.own[key], "dictionary") if key in mapper.own else row)
        return mapper, rows

    mapper, rows = _map_with_edits(raw_names, config, map_rows)
    mapped = mapper.merge_unsplit([ingredients for ingredients, _ in rows], keys)
    return _build_frame(mapped, [method for _, method in rows])


def map_table_names(
    names: pl.Series, config: DrugMappingConfig
) -> tuple[pl.DataFrame | None, list[Message]]:
    """Return `ingredients` and `method` for each of a table's `names`, or None to keep them all."""
    if config.mode == "written" or names.is_empty():
        return None, []
    raw_names, is_requested = names.to_list(), config.mode != "auto" or bool(config.unsplit)
    codes = find_atc_codes(raw_names, expect_codes=bool(config.substances))
    if len(codes) == len(names) and not is_requested and config.dictionary.is_empty():
        return None, []
    keys = normalize_dictionary_keys(names)
    is_fixed = names.is_in(list(codes)) | keys.is_in(list(config.fixed))
    substances = {get_generic_name(k) for k in config.substances if not _COMBINATION.search(k)}
    mapper, messages = DrugNameMapper(config, {}, substances, {}), []
    if not is_requested:
        proportion, medicines = _sample_medicines(names.filter(~is_fixed), mapper, substances)
        is_fixed |= proportion < _MIN_MEDICINE_PROPORTION
        if proportion < _MIN_MEDICINE_PROPORTION and medicines:
            text = (
                t"Most drug names are not known medicines, so all are kept as written, including "
                t"{medicines:list}. [[drug_names=ingredients]] maps them."
            )
            messages.append(make_info("drug_names_unchanged", text))

    def map_rows(edits: Mapping[str, Sequence[str]]) -> tuple[DrugNameMapper, list[MappedName]]:
        current = DrugNameMapper(config, edits, substances, {}) if edits else mapper
        resolved = iter(current.map_names(names.filter(~is_fixed)))
        rows = zip(raw_names, keys.to_list(), is_fixed.to_list(), strict=True)
        return current, [
            next(resolved)
            if not is_kept
            else (current.own[key], "dictionary")
            if key in current.own
            else ((name,), AS_WRITTEN)
            for name, key, is_kept in rows
        ]

    mapper, rows = _map_with_edits(names, config, map_rows)
    methods = [method for _, method in rows]
    if set(methods) == {AS_WRITTEN}:
        return None, messages
    frame = _build_frame(mapper.merge_unsplit([found for found, _ in rows], keys), methods)
    spellings, notes = _link_fixed_names(names.filter(keys.is_in(list(config.fixed))), mapper)
    spellings = _find_table_spellings(frame.with_columns(name=names)) | spellings
    spellings |= mapper.own_spellings
    frame = frame.with_columns(pl.col("ingredients").list.eval(pl.element().replace(spellings)))
    return frame, messages + notes + _describe_mapping(frame.with_columns(name=names), config.mode)


def find_distinguished_names(members: Iterable[tuple[str, str | None]]) -> set[str]:
    """Return the brands and salts that are in other groups than another name of their drug.

    >>> sorted(find_distinguished_names([("humira", "a"), ("amjevita", "b"), ("lasix", "a")]))
    ['amjevita', 'humira']
    """
    resolver = IngredientResolver()
    drugs: dict[Ingredients, dict[str, set[str | None]]] = {}
    for name, group in members:
        drugs.setdefault(resolver.resolve(name), {}).setdefault(name, set()).add(group)
    return {
        name
        for ingredients, groups in drugs.items()
        if ingredients and len(set(map(frozenset, groups.values()))) > 1
        for name in groups
        if (_unify_spelling(name),) != ingredients
    }


def _link_fixed_names(
    names: pl.Series, mapper: DrugNameMapper
) -> tuple[dict[str, str], list[Message]]:
    """Return the one of the fixed `names` that spells each ingredient, and a note on the others."""
    spellings, separate_names = {}, []
    for name, (found, method) in zip(names, mapper.map_names(names), strict=True):
        if method == "lexicon" and found == (_unify_spelling(name.lower()),):
            spellings[found[0]] = name
        elif method == "lexicon":
            separate_names.append(name)
    text = (
        t"Counted apart from their ingredients, because your hierarchy or drug groups list them: "
        t"{separate_names:list}."
    )
    return spellings, [make_info("drug_names_kept", text)] if separate_names else []


def _sample_medicines(
    names: pl.Series, mapper: DrugNameMapper, substances: Collection[str]
) -> tuple[float, list[str]]:
    """Return the proportion of `names` that are drugs or have a dose, and some examples."""
    sample, lexicon = names.gather_every(1 + len(names) // _SAMPLE_SIZE), load_lexicon()
    drugs = lexicon.drugs - lexicon.foods
    votes, examples = [], []
    for name, (found, method) in zip(sample, mapper.map_names(sample), strict=True):
        is_drug = any(ingredient in drugs or ingredient in substances for ingredient in found)
        if is_drug or method == "dictionary" or strip_dose(name) != name.rstrip(". "):
            votes.append(True)
        elif re.search("[A-Za-z]", name):
            # The lexicon cannot judge a name in another script.
            votes.append(False)
        if is_drug and found != (name.lower(),):
            examples.append(name)
    return sum(votes) / max(len(votes), 1), examples[:3]


def _map_with_edits(
    names: pl.Series,
    config: DrugMappingConfig,
    map_rows: Callable[[Mapping[str, Sequence[str]]], tuple[DrugNameMapper, list[MappedName]]],
) -> tuple[DrugNameMapper, list[MappedName]]:
    """Call `map_rows`, and again with the rows of a listing that differ from its result."""
    mapper, rows = map_rows({})
    if (listing := config.dictionary.filter(kind=LISTING)).is_empty():
        return mapper, rows
    unify = cache(lambda name: _unify_spelling(" ".join(name.lower().split())))

    def make_signature(name: str, ingredients: Sequence[str]) -> tuple[str, frozenset[str]]:
        return " ".join(name.split()), frozenset(map(unify, ingredients))

    signatures = [make_signature(name, found) for name, (found, _) in zip(names, rows, strict=True)]
    merged = mapper.merge_unsplit([found for found, _ in rows], normalize_dictionary_keys(names))
    originals = dict(zip(map(make_signature, names, merged), signatures, strict=True))
    originals |= dict(zip(signatures, signatures, strict=True))
    unedited, edits = set(), dict[str, list[str]]()
    for key, ingredients, name, method in listing.drop("kind").iter_rows():
        if (signature := make_signature(name, ingredients)) in originals:
            unedited.add(originals[signature])
            continue
        # The listing may be of other data, or older than the store's last quarter.
        default = (name,) if method == AS_WRITTEN else (strip_qualifiers(strip_dose(name)),)
        defaults = resolve_query(name) if method == "lexicon" else default
        is_automatic = method in ("lexicon", AS_WRITTEN, UNMAPPED)
        if is_automatic and signature == make_signature(name, defaults):
            continue
        if make_signature(name, edits.setdefault(key, ingredients)) != signature:
            text = t"[[dictionary]] gives {name!r} different ingredients on two rows. Keep one."
            raise InputError("conflicting_dictionary_entries", text, parameter="dictionary")
    if not edits:
        return mapper, rows
    mapper, edited_rows = map_rows(edits)
    return mapper, [
        row if signature in unedited and row[1] != UNMAPPED else edited_row
        for signature, row, edited_row in zip(signatures, rows, edited_rows, strict=True)
    ]


def _unify_spelling(key: str) -> str:
    """Return the international name of `key`. A salt in the user's dictionary is deliberate."""
    return key if strip_salts(key, load_lexicon().drugs) != key else get_generic_name(key)


def _replace_names(
    names: Ingredients, entries: Mapping[str, Ingredients], protected: Collection[str]
) -> Ingredients:
    replacements = ((name,) if name in protected else entries.get(name, (name,)) for name in names)
    return tuple(dict.fromkeys(name for found in replacements for name in found))


def _infer_products(
    rows: pl.DataFrame, parsed_fields: dict[str, Ingredients]
) -> dict[str, Ingredients]:
    """Return the ingredients of each `key` on which the `stated` fields of its `rows` agree."""
    sets = {field: "\0".join(sorted(found)) for field, found in parsed_fields.items()}
    votes = (
        rows.group_by("key", found=pl.col("stated").replace_strict(sets, return_dtype=pl.String))
        .agg(pl.col("rows").sum())
        .filter(pl.col("rows") >= _MIN_AGREEMENT * pl.col("rows").sum().over("key"))
    )
    split = cache(lambda text: tuple(text.split("\0")))
    return dict(zip(votes["key"].to_list(), map(split, votes["found"].to_list()), strict=True))


def _find_table_spellings(rows: pl.DataFrame) -> dict[str, str]:
    """Return the table's spelling of each ingredient, from its shortest mixed-case `name`."""
    synonyms = pl.DataFrame(
        list(load_spellings().items()), ["synonym", "ingredients"], orient="row"
    )
    name, synonym = pl.col("name"), pl.coalesce("synonym", "ingredients")
    candidates = (
        rows.filter(~pl.col("method").is_in([UNMAPPED, AS_WRITTEN]))
        .explode("ingredients", empty_as_null=False)
        .join(synonyms.filter(pl.col("synonym").str.len_chars() > 4), "ingredients", how="left")
        .with_columns(synonym=synonym)
        .filter(name.str.to_lowercase().str.contains(pl.col("synonym"), literal=True))
        .sort(name == name.str.to_uppercase(), name.str.len_chars(), name, "synonym")
        .unique(["ingredients", "synonym"], keep="first", maintain_order=True)
    )
    spellings: dict[str, str] = {}
    for ingredient, text, word in candidates.select("ingredients", "name", "synonym").rows():
        start = text.lower().find(word)
        end = start + len(word)
        if not (text[start - 1 : start].isalpha() or text[end : end + 1].isalpha()):
            spellings.setdefault(ingredient, text[start:end])
    return spellings


def _describe_mapping(rows: pl.DataFrame, mode: str) -> list[Message]:
    """Return no message if no `name` has changed."""
    joined = pl.col("ingredients").list.join(" + ")
    changed = rows.filter(
        (pl.col("name").str.to_lowercase() != joined.str.to_lowercase())
        | (pl.col("ingredients").list.len() > 1)
    )
    if changed.is_empty():
        return []
    examples = changed.head(100).select(pl.format("{} → {}", "name", joined)).to_series()
    # A long example is truncated, and would seem to have lost an ingredient.
    changes = sorted(examples, key=lambda example: len(example) > 60)[:3]
    changed_count, name_count = changed.height, rows.height
    action = t"Cleaned or split" if mode == "cleaned" else t"Mapped to their ingredients"
    text = (
        t"{action} {changed_count:,} of {name_count:count drug name}, such as {changes:list}. "
        t"[[drug_names=written]] keeps them as written."
    )
    messages = [make_info("drug_names_mapped", text)]
    unknown = rows.filter(method=UNMAPPED).select(joined.unique(maintain_order=True)).to_series()
    if (unmapped_count := len(unknown)) and mode != "cleaned":
        unmapped = unknown.head(_MAX_LISTED_NAMES).to_list()
        text = (
            t"Counted {unmapped_count:count unknown drug name} as written, such as "
            t"{unmapped:list}. `noxsift names` lists all, and [[dictionary]] can map them."
        )
        messages.append(make_warning("drug_names_unmapped", text))
    return messages


def _build_frame(mapped: Sequence[Ingredients], methods: Sequence[str]) -> pl.DataFrame:
    # Polars splits strings much faster than it converts Python lists.
    joined = pl.Series(["\x00".join(names) for names in mapped], dtype=pl.String)
    return pl.DataFrame(
        {"ingredients": joined.str.split("\x00"), "method": pl.Series(methods, dtype=METHOD_DTYPE)}
    )
