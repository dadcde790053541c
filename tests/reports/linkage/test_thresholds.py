import numpy as np
import polars as pl
import pytest

from noxsift.reports.linkage.scoring import DECOY, EQUAL
from noxsift.reports.linkage.thresholds import select_matches


def simulate_pairs(seed, chance_count=4000, true_count=3000, regimen_bits=0):
    """Chance pairs of any age gap and sex score alike. True pairs score higher."""
    rng = np.random.default_rng(seed)
    kinds = [(0, EQUAL, EQUAL), (0, EQUAL, DECOY)]
    kinds += [(sign * gap, DECOY, EQUAL) for gap in range(3, 8) for sign in (1, -1)]
    rows = np.repeat([*kinds, kinds[0]], [chance_count] * len(kinds) + [true_count], axis=0)
    is_true = np.arange(len(rows)) >= chance_count * len(kinds)
    anchors = rng.integers(30, size=len(rows))
    chance_scores = rng.exponential(3, len(rows)) + regimen_bits * (anchors == 0)
    return pl.DataFrame(rows, ["age_gap", "age_relation", "sex_relation"]).with_columns(
        first=np.arange(len(rows)),
        score=20 + np.where(is_true, rng.gamma(2, 10, len(rows)), chance_scores),
        anchor=anchors,
        stratum=0,
        sex_odds=1.0,
        is_true=is_true,
    )


@pytest.mark.parametrize("regimen_bits", [0, 25])
def test_false_matches_are_limited_and_estimated(regimen_bits):
    pairs = simulate_pairs(1, regimen_bits=regimen_bits)
    mask, estimate = select_matches(pairs, 20, 1 / 3, 0.05)
    matches = pairs.filter(mask)
    false_count = (~matches["is_true"]).sum()
    assert matches["is_true"].sum() > 0.55 * 3000
    assert false_count <= 0.055 * matches.height
    # The estimate also allows for ages a year or two apart, which these pairs lack.
    assert false_count * 0.8 < estimate < false_count * 2.2
    assert matches.select(pl.max("age_relation"), pl.max("sex_relation")).row(0) == (EQUAL, EQUAL)


def test_chance_pairs_alone_give_no_match():
    assert not select_matches(simulate_pairs(2, true_count=0), 20, 1 / 3, 0.05)[0].any()
