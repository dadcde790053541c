"""Resolves a drug name to its ingredients, by exact look-ups and never by similarity.

The name is read from left to right as the longest known names. It resolves only if every other
word is one that cannot change the ingredients, such as a salt, a dosage form or a maker.
"""

import re
from collections.abc import Collection, Mapping

import polars as pl

from noxsift.io.normalize import normalize_name
from noxsift.vocabulary.drugs.lexicon import load_lexicon, load_spellings
from noxsift.vocabulary.drugs.lexicon_builder import BIOSIMILAR_SUFFIX, Ingredients, strip_salts
from noxsift.vocabulary.drugs.tokens import (
    MAX_NAME_LENGTH,
    fold_spelling,
    join_tokens,
    make_key,
    strip_dose,
    tokenize,
)
from noxsift.vocabulary.drugs.words import (
    CATIONS,
    DESCRIPTORS,
    FORMS,
    IONS,
    MAKER_PREFIXES,
    QUALIFIERS,
    SALTS,
    SOLVATES,
)

_MAX_NAME_TOKENS = 7
_MINERALS = IONS | SALTS
_BLINDED = frozenset({"placebo", "blinded", "vs", "versus", "or"})
# A vehicle, as in "heparin in dextrose", or an absent excipient.
_INACTIVE = re.compile(
    r" (?:in (?:dextrose|glucose|sodium chloride|saline|d5w|ns|water|oil|plastic container)\b"
    r"|free (?:base|acid)\b|\(? ?[a-z]+[ -]free\b(?! base| acid))"
)
# The strengths of a combination without their unit, as in Loestrin 1/20.
_RATIO = re.compile(r" [\d.]+(?:/[\d.]+)+(?![\w-])")
# An override with a dose could never match, as the names to resolve have lost theirs.
_DOSE_HINT = re.compile(r"\d ?(?:mg|mcg|ml)\b")
_ALIAS = re.compile(r" also known? as ")
_ISOTOPE = re.compile(r"[a-z]{1,2}\d+")
_SUBTYPE = re.compile(rf"{_ISOTOPE.pattern}|type|alfa|alpha|beta|gamma|pegylated")
_GERMAN_ACID = re.compile(r"(\w+?)sae?ure")
# FDA's field puts these beside the substance, or in place of one.
_CATEGORIES = frozenset({"dietary supplement", "herbals", "device", "cosmetics"})
_NO_INGREDIENT = "unspecified ingredient"


def resolve_query(name: str) -> Ingredients:
    """Return the ingredients of a name that a user typed, or () if it is unknown.

    >>> resolve_query("Ozempic"), resolve_query("Zopiclon 7,5 mg"), resolve_query("statins")
    (('semaglutide',), ('zopiclone',), ())
    """
    return IngredientResolver().resolve(normalize_name(name))


def parse_ingredient_field(field: str) -> Ingredients:
    r"""Split an agency's ingredient field. Its names are accepted even if the lexicon lacks them.

    >>> parse_ingredient_field(r"acetaminophen\codeine phosphate\sodium chloride")
    ('paracetamol', 'codeine', 'sodium chloride')
    """
    parts = [part for part in map(str.strip, field.split("\\")) if part not in ("", _NO_INGREDIENT)]
    return _drop_categories([get_generic_name(part) for part in parts])


def _drop_categories(names: list[str]) -> Ingredients:
    return tuple(dict.fromkeys([name for name in names if name not in _CATEGORIES] or names))


def get_generic_name(ingredient: str) -> str:
    """Return the one name of a lower-case `ingredient`, without its salt. A brand is unchanged."""
    if generic_name := load_spellings().get(ingredient):
        return generic_name
    lexicon = load_lexicon()
    if generic_name := lexicon.substances.get(make_key(ingredient)):
        return generic_name
    base = strip_salts(ingredient, lexicon.drugs)
    return lexicon.substances.get(make_key(base), base)


def get_generic_names(keys: pl.Series) -> pl.Series:
    """Apply `get_generic_name` to normalised names.

    >>> get_generic_names(pl.Series(["acetaminophen", "metoprolol tartrate", None])).to_list()
    ['paracetamol', 'metoprolol', None]
    """
    return keys.replace({key: get_generic_name(key) for key in keys.drop_nulls().unique()})


class IngredientResolver:
    """Resolves drug names with the lexicon and with what is known about one data set.

    Parameters
    ----------
    ingredients
        Names that the data or an ATC file show to be ingredients.
    overrides
        The ingredients of normalised names, which take precedence over the lexicon.
    translate
        If false, a known name resolves to itself without its salt, so brands and synonyms are kept.
    """

    def __init__(
        self,
        ingredients: Collection[str] = (),
        overrides: Mapping[str, Ingredients] | None = None,
        *,
        translate: bool = True,
    ) -> None:
        self._lexicon, self._translate = load_lexicon(), translate
        self._ingredients = {make_key(name): name for name in sorted(ingredients)}
        self._overrides: dict[str, Ingredients] = {}
        for name, found in (overrides or {}).items():
            if _DOSE_HINT.search(name):
                continue
            # Names that differ only in punctuation share a key, and may not share ingredients.
            if set(self._overrides.setdefault(key := make_key(name), found)) != set(found):
                self._overrides[key] = ()
        self._words = {"de", *" ".join([*self._ingredients, *self._overrides]).split()}

    def resolve(self, key: str) -> Ingredients:
        """Return the ingredients of a lower-case name.

        >>> IngredientResolver().resolve("apo-metoprolol tartrate 50mg tabs (lopressor)")
        ('metoprolol',)
        >>> IngredientResolver().resolve("ramipril or placebo")
        ()
        """
        return self.resolve_stripped(strip_dose(key))

    def resolve_exact(self, key: str) -> Ingredients:
        """Return the ingredients of a name that is known as written, or without its salt."""
        return self._look_up(make_key(key)) or self._look_up(make_key(get_generic_name(key))) or ()

    def resolve_stripped(self, text: str) -> Ingredients:
        """Like `resolve`, for the result of `strip_dose`."""
        if len(text) > MAX_NAME_LENGTH:
            return ()
        if "-" in text:
            text = BIOSIMILAR_SUFFIX.sub(r"\1", text)
        if " in " in text or "free" in text or " also " in text:
            text = _ALIAS.sub(" (", _INACTIVE.sub(" ", text))
        tokens = tokenize(_RATIO.sub("", text) if "/" in text else text)
        if not _BLINDED.isdisjoint(tokens):
            return ()
        if "(" not in tokens and "+" not in tokens and self._has_unknown_word(tokens):
            return ()
        names = self._parse_name(tokens)
        if not names:
            respelled = [w for token in tokens if token != "de" for w in self._respell(token)]
            names = self._parse_name(respelled) if respelled != tokens else []
        if not names and "+" in tokens:
            names = self._parse_partial_list(text)
        if not self._translate:
            names = [(key, self._find_written_name(key, found, text)) for key, found in names]
        if len(names) < 2:
            return names[0][1] if names else ()
        return _drop_categories([name for _, found in names for name in found])

    def _has_unknown_word(self, tokens: list[str]) -> bool:
        """Most unknown names have such a word, and this is much faster than to parse them."""
        for token in tokens:
            is_known = token in self._lexicon.words or token in self._words or not token.isalpha()
            if not is_known and self._respell(token) == [token]:
                return True
        return False

    def _look_up(self, key: str) -> Ingredients | None:
        """Return None for an unknown `key`, and () for one that stands for several products."""
        if found := self._overrides.get(key):
            return found
        if not self._translate and " + " in key:
            return None
        if name := self._lexicon.substances.get(key) or self._ingredients.get(key):
            return (name,)
        return self._lexicon.products.get(key)

    def _parse_name(self, tokens: list[str]) -> list[tuple[str, Ingredients]]:
        """Return the key and the ingredients of each name in `tokens`, which may hold brackets."""
        if (found := self._look_up(key := join_tokens(tokens))) is not None:
            return [(key, found)] if found else []
        if "vaccine" in tokens:
            key = join_tokens([token for token in tokens if token not in FORMS])
            return [(key, found)] if (found := self._look_up(key)) else []
        if "(" not in tokens:
            return self._parse_list(tokens)
        outer_tokens, groups = _split_brackets(tokens)
        if any(_SUBTYPE.fullmatch(group[0]) for group in groups):
            return self._parse_list([token for token in tokens if token not in "()"])
        outer = self._parse_list(outer_tokens)
        # "Losartan (potassium)" names a salt, unlike "Paracetamol (+ codeine)".
        groups = [group for group in groups if not SALTS.issuperset(group) or len(group) > 1]
        additions = [group for group in groups if group[0] == "+"]
        inner = [name for group in groups for name in self._parse_list(group)]
        if outer and additions:
            return self._parse_list([*outer_tokens, *(t for group in additions for t in group)])
        known = outer or self._find_known_words(outer_tokens)
        outer_names, inner_names = (
            {n for _, found in side for n in found} for side in (known, inner)
        )
        if not outer:
            is_complete = len(inner_names) > outer_tokens.count("+") and outer_names <= inner_names
            return inner if is_complete else []
        if not self._translate or not inner:
            return outer
        # "Tylenol (acetaminophen, codeine)" and "Insulin (Lantus)" say more in brackets.
        families = set(map(_get_family, inner_names))
        if outer_names < inner_names or outer_names == families:
            return inner
        # A brand can be two products: Lomotil (loperamide) is not the usual Lomotil.
        is_brand = any(key not in self._lexicon.substances for key, _ in outer)
        is_other_drug = families.isdisjoint(_MINERALS | set(map(_get_family, outer_names)))
        return [] if is_brand and is_other_drug else outer

    def _find_known_words(self, tokens: list[str]) -> list[tuple[str, Ingredients]]:
        """Return the single words of `tokens` that are names of drugs."""
        names = ((token, self._lexicon.substances.get(token)) for token in tokens)
        drugs = self._lexicon.drugs
        return [(key, (name,)) for key, name in names if name in drugs and key not in _MINERALS]

    def _parse_list(self, tokens: list[str]) -> list[tuple[str, Ingredients]]:
        """Parse tokens without brackets. Returns [] if any is neither a name nor a qualifier."""
        names: list[tuple[str, Ingredients]] = []
        index, is_separated, is_comment, has_leading_salt = 0, True, False, False
        while index < len(tokens):
            token = tokens[index]
            if token in "+,)":
                index, is_separated = index + 1, True
                continue
            key, found = self._match_longest(tokens, index)
            previous = None if is_separated else names[-1]
            length = key.count(" ") + 1
            if previous and self._is_suffix(key or token, *previous):
                if previous[0] in IONS and token in SALTS and token not in SOLVATES:
                    names[-1] = (key := f"{previous[0]} {token}", (key,))
            elif found is None:
                if token in SALTS and not previous:
                    has_leading_salt = True
                elif not (token in QUALIFIERS or _is_strength(token, names)) and (
                    names or token not in MAKER_PREFIXES
                ):
                    return []
                is_comment = is_comment or token in ("for", "pour")
            elif not found or is_comment or (has_leading_salt and key in IONS):
                return []
            elif not previous or self._is_second_name(key, found, *previous):
                names.append((key, found))
                is_separated = has_leading_salt = False
            else:
                return []
            index += length
        if has_leading_salt and not names:
            return []
        # "Humalog insulin" is one insulin.
        has_type = len(names) > 1 and any(n.startswith("insulin ") for _, f in names for n in f)
        return [name for name in names if name[0] != "insulin"] if has_type else names

    def _match_longest(self, tokens: list[str], start: int) -> tuple[str, Ingredients | None]:
        for end in range(min(len(tokens), start + _MAX_NAME_TOKENS), start, -1):
            if (found := self._look_up(key := " ".join(tokens[start:end]))) is not None:
                is_ignored = end == start + 1 and (key in QUALIFIERS or key in MAKER_PREFIXES)
                return ("", None) if is_ignored and len(tokens) > 1 else (key, found)
        return "", None

    def _is_suffix(self, text: str, key: str, found: Ingredients) -> bool:
        """Return whether `text` is the salt or a description of the name before it."""
        substances = self._lexicon.substances
        if text.partition(" ")[0] in CATIONS:
            # "Lipitor calcium" is a salt, but "vitamin D calcium" is two supplements.
            is_registered = any(substances.get(f"{name} {text}") == name for name in found)
            return is_registered or (text == "sodium" and key not in IONS)
        if text in DESCRIPTORS:
            return key in substances
        # After a brand a small number can mean another product: Tylenol 3 has codeine.
        is_strength = text.isdigit() and key in substances and " " not in key and key not in IONS
        return is_strength or (text in SALTS and not _ISOTOPE.fullmatch(key))

    def _is_second_name(
        self, key: str, found: Ingredients, previous_key: str, previous: Ingredients
    ) -> bool:
        """Return whether two names without a separator are synonyms, or a list of ingredients."""
        if set(found) <= set(previous) or found == ("hydrochlorothiazide",):
            return True
        if "insulin" in (key, previous_key):
            return all(name.startswith("insulin") for name in (*found, *previous))
        substances, drugs = self._lexicon.substances, self._lexicon.drugs
        is_conjugate = previous_key.endswith("mab") or _ISOTOPE.search(f"{key} {previous_key}")
        is_salt = previous_key in IONS and not key.startswith(("vitamin", "colecal", "cholecal"))
        are_drugs = all(substances.get(name) in drugs for name in (key, previous_key))
        return are_drugs and not is_conjugate and not is_salt

    def _respell(self, token: str) -> list[str]:
        """Return the English words for a German, French or Spanish word, or else the word."""
        lexicon = self._lexicon
        if len(token) < 5 or token in lexicon.substances or token in QUALIFIERS:
            return [token]
        # A short word that folds to a drug is as likely a brand: Lisino is not lysine.
        word = _find_english_word(token)
        if word and (len(token) > 6 or token.endswith("io") or word not in lexicon.drugs):
            return [word]
        if token.endswith("ure") and (match := _GERMAN_ACID.fullmatch(token)):
            stems = match[1], match[1].removesuffix("in")
            words = (_find_english_word(f"{stem}ic") for stem in stems)
            return [next(filter(None, words), token), "acid"]
        # German joins a salt to its base: Metoprololsuccinat, Kaliumchlorid.
        if token.endswith(("at", "id", "ium")):
            for index in range(4, len(token) - 4):
                base, salt = map(_find_english_word, (token[:index], token[index:]))
                if base and salt and (salt in SALTS or base in IONS):
                    return [base, salt]
        return [token]

    def _parse_partial_list(self, text: str) -> list[tuple[str, Ingredients]]:
        """Parse a list of ingredients such as A/B/C, and keep those that are unknown as written."""
        parts = [part.strip() for part in re.split(r"[\\+;/]", text) if part.strip()]
        is_ingredient_list = "\\" in text or len(parts) > 3
        if len(parts) < 3 and not is_ingredient_list:
            return []
        parsed = [self._parse_name(tokenize(part)) for part in parts]
        unknown = [part for part, names in zip(parts, parsed, strict=True) if not names]
        if not any(parsed) or not all(
            len(part) > 5 and part not in QUALIFIERS and (is_ingredient_list or part.isalpha())
            for part in unknown
        ):
            return []
        return [name for names in parsed for name in names] + [(p, (p,)) for p in unknown]

    def _find_written_name(self, key: str, found: Ingredients, text: str) -> Ingredients:
        """Return the name with `key` as `text` spells it, without its salt."""
        if key in self._overrides:
            return found
        match = re.search(r"\W*".join(map(re.escape, key.split())), text)
        name = match[0] if match and "(" not in match[0] else key
        return (strip_salts(name, self._lexicon.drugs),)


def _get_family(ingredient: str) -> str:
    """Return the vague name that reporters use for `ingredient`: insulin for insulin glargine."""
    return "vitamin d" if ingredient.endswith("calciferol") else ingredient.partition(" ")[0]


def _find_english_word(word: str) -> str:
    return load_lexicon().respellings.get(fold_spelling(word), "")


def _split_brackets(tokens: list[str]) -> tuple[list[str], list[list[str]]]:
    """Return the tokens outside brackets, and those within each pair of brackets."""
    outer: list[str] = []
    groups, stack = [], [outer]
    for token in tokens:
        if token == "(":
            groups.append(group := list[str]())
            stack.append(group)
        elif token != ")":
            stack[-1].append(token)
        elif len(stack) > 1:
            stack.pop()
    return outer, [group for group in groups if group]


def _is_strength(token: str, names: list[tuple[str, Ingredients]]) -> bool:
    """A number after a vaccine or a single letter is a type, as in Prevnar 20 and vitamin B 7."""
    if not (names and token[0].isdigit()) or token in ("1", "2", "3", "4"):
        return False
    key, found = names[-1]
    is_typed = "vaccine" in found[0] or key.endswith(("vitamin b", "interleukin", "omega"))
    return not is_typed
