"""The options that control stratification."""

import math
from dataclasses import dataclass
from itertools import pairwise

from noxsift.core.errors import InputError
from noxsift.core.settings import Settings


@dataclass(frozen=True, kw_only=True)
class StrataOptions(Settings):
    """The attributes within which an analysis compares reports."""

    strata: tuple[str, ...] = ()
    """Compare within these attributes, such as age,sex,year, or none. Default: age and sex, if the
    data have them. Several agencies are always compared within agency."""
    age_bands: str | tuple[float, ...] | None = None
    """The ages in years at which the bands start, such as 0,1,18,65. Default: 12 bands, finest for
    infants, merged where reports are few."""

    @property
    def requested_strata(self) -> tuple[str, ...] | None:
        """The attributes in `strata`: empty for `none`, and None for the default."""
        items = (name.strip() for item in self.strata for name in item.split(","))
        names = tuple(dict.fromkeys(filter(None, items)))
        return () if [*map(str.lower, names)] == ["none"] else names or None

    def validate(self) -> None:
        if "none" in map(str.lower, self.requested_strata or ()):
            text = t"[[strata=none]] cannot be combined with attributes. Give one or the other."
            raise InputError("options_conflict", text)
        self.parse_age_bands()

    def parse_age_bands(self) -> tuple[float, ...] | None:
        """Return the lower bounds of the bands in `age_bands`, from 0."""
        if (value := self.age_bands) is None:
            return None
        try:
            starts = [*map(float, value.split(",") if isinstance(value, str) else value)]
        except ValueError:
            starts = []
        if not (starts and starts[0] >= 0 and all(a < b for a, b in pairwise([*starts, math.inf]))):
            raise InputError(
                "invalid_age_bands",
                t"[[age_bands]] takes increasing ages in years, such as 0,1,18,65, not {value!r}.",
            )
        return tuple(dict.fromkeys([0.0, *starts]))
