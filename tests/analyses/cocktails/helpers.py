"""Test data and assertions for the cocktail analyses."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.sparse import csr_array

import noxsift as nx
from noxsift.analyses.cocktails.inference.sequential_test import PermutationTest
from noxsift.analyses.cocktails.inference.tail_fit import NullBatch
from noxsift.simulation.drug_lists import (
    convert_to_name_lists,
    simulate_drug_counts,
    simulate_drug_lists,
)

DRUGS = [f"x{number:02}" for number in range(30)]
MIXED_CAUSES = [("x01", 12), ("x02+x04", 40), ("x03", 4), ("x05", 4.5), ("x06", 4), *[None] * 7]


def simulate_events(causes, report_count=8000, case_count=40, seed=0):
    """Simulate an event for each cause: a cocktail with its risk ratio, or None for no effect."""
    rng = np.random.default_rng(seed)
    drug_matrix = simulate_drug_lists(simulate_drug_counts(report_count, rng), len(DRUGS), rng)
    exposure, case_masks = drug_matrix.toarray(), []
    for cause in causes:
        risk = np.sqrt(exposure.sum(axis=1))
        if cause:
            members = [DRUGS.index(name) for name in cause[0].split("+")]
            risk *= np.where(exposure[:, members].all(axis=1), cause[1], 1)
        case_masks.append(rng.random(report_count) < risk * case_count / risk.sum())
    names = [f"e{number:03}" for number in range(len(causes))]
    events = convert_to_name_lists(csr_array(np.column_stack(case_masks)), names)
    drugs, sex = convert_to_name_lists(drug_matrix, DRUGS), rng.choice(["F", "M"], report_count)
    return pl.DataFrame({"drugs": drugs, "events": events, "sex": sex})


def expand_counts(cells):
    """Return a report table from tuples of drugs, reports, cases and, optionally, a ward."""
    rows = [
        (drugs, i < n_cases, *ward)
        for drugs, n_reports, n_cases, *ward in cells
        for i in range(n_reports)
    ]
    return pl.DataFrame(rows, ["drugs", "event", "ward"][: len(rows[0])], orient="row")


def make_test(score, event_index=0, *, factor=1e12, is_part=False, fits_tail=True):
    return PermutationTest(event_index, 0, (), factor, fits_tail, [score], [is_part])


def run_gumbel_test(test, rule, rng, scale=1.0):
    """Run `test` on Gumbel maxima at location 7, each of which costs one unit of work."""
    while request := rule.get_next_request(test):
        maxima = rng.gumbel(7, scale, size := len(request.indices))
        batch = NullBatch(size, request.min_score, maxima[maxima >= request.min_score].tolist())
        test = test.add_batch(batch, size)
    return test


def assert_raises_code(code):
    return pytest.raises(nx.InputError, check=lambda error: error.code == code)


def assert_scans_equal(actual, expected):
    assert_frame_equal(actual.table, expected.table, check_exact=True)
    assert_frame_equal(actual.tables["events"], expected.tables["events"], check_exact=True)
