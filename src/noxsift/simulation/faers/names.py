"""Invented drug names and terms, with the spelling variants of real reports."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from noxsift.core.arrays import Ints

DRUG_COUNT = 4000
TERM_COUNT = 15_000
_SYLLABLES = [consonant + vowel for consonant in "BDFGKLMNPRSTVZ" for vowel in "AEIOU"]
_DRUG_SUFFIXES = ["XOLOL", "XAPRIL", "XIMAB", "XATIN"]
_SALTS = ["", "", " HYDROCHLORIDE", "", " SODIUM", "", " MESYLATE"]
_FORMS = ["", " TABLETS", " CAPSULES", " ER", " INJECTION", " (UNKNOWN)"]
_TERM_ENDINGS = ["pain", "increased", "disorder", "syndrome", "infection", "decreased", "reaction"]


def generate_words(numbers: Ints, syllable_count: int) -> pl.Series:
    """Return a distinct pronounceable word for each distinct number."""
    syllables, base = pl.Series(_SYLLABLES), len(_SYLLABLES)
    # Multiplying by a prime permutes the numbers, so that neighbours do not look alike.
    permuted = numbers.astype(np.int64) * 104_729 % base**syllable_count
    digits = [syllables.gather(permuted // base**power % base) for power in range(syllable_count)]
    return pl.select(pl.concat_str(digits)).to_series()


def _choose_cyclically(choices: list[str], indices: Ints) -> pl.Series:
    return pl.Series(choices).gather(indices % len(choices))


@dataclass(frozen=True)
class NameCatalog:
    ingredients: pl.Series
    stated_ingredients: pl.Series
    """As in `prod_ai`: with a salt, and for every twelfth product with a second ingredient."""
    brands: pl.Series
    terms: pl.Series

    @classmethod
    def generate(cls) -> Self:
        drugs, terms = np.arange(DRUG_COUNT), np.arange(TERM_COUNT)
        ingredients = generate_words(drugs, 3) + _choose_cyclically(_DRUG_SUFFIXES, drugs)
        salts = ingredients + _choose_cyclically(_SALTS, drugs)
        combinations = salts + "\\" + salts.gather(drugs // 3)
        adjectives = (generate_words(terms, 4) + "l").str.to_titlecase()
        return cls(
            ingredients=ingredients,
            stated_ingredients=combinations.zip_with(pl.Series(drugs % 12 == 11), salts),
            brands=generate_words(drugs + DRUG_COUNT, 3) + "QUA",
            terms=adjectives + " " + _choose_cyclically(_TERM_ENDINGS, terms),
        )

    def sample_names(self, drugs: Ints, rng: np.random.Generator) -> tuple[pl.Series, pl.Series]:
        """Return `drugname` and `prod_ai`: 50% are brands, 3% have a dose, 1% cannot be mapped."""
        uniforms = rng.random(len(drugs))
        stated = self.stated_ingredients.gather(drugs)
        names = self.brands.gather(drugs).zip_with(pl.Series(uniforms < 0.5), stated)
        dose_rows, unknown_rows = np.flatnonzero(uniforms < 0.03), np.flatnonzero(uniforms > 0.99)
        doses = pl.Series(5 * 2 ** rng.integers(0, 6, len(dose_rows))).cast(pl.String)
        forms = _choose_cyclically(_FORMS, rng.integers(0, 6, len(dose_rows)))
        names = names.scatter(dose_rows, names.gather(dose_rows) + " " + doses + " MG" + forms)
        unknown = generate_words(rng.zipf(1.15, len(unknown_rows)) % 500_000, 4)
        return names.scatter(unknown_rows, unknown), stated.clone().scatter(unknown_rows, None)
