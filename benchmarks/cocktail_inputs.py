"""Simulated reports of any size with correlated drug lists, for the cocktail benchmarks."""

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from benchmarks.harness import generate_once
from noxsift.simulation.cocktails.trees import generate_atc_codes
from noxsift.simulation.drug_lists import (
    convert_to_name_lists,
    simulate_drug_counts,
    simulate_drug_lists,
)

RISK_RATIOS = {((2, 5),): 6, ((2, 5), (25, 4)): 4, ((40, 7), (8, 3)): 12}
"""A member is the rank of a drug by frequency, and the length of the prefix of its code."""


def get_reports_path(report_count, case_count, has_long_lists=False):
    name = f"cocktails_{report_count}_{case_count}{'_long' * has_long_lists}.parquet"
    return generate_once(name, write_reports, report_count, case_count, has_long_lists)


def list_true_cocktails(report_count, case_count):
    """Return the labels of the effects in `write_reports`."""
    codes = np.random.default_rng(report_count + case_count).permutation(generate_atc_codes())
    members = ([codes[rank][:length] for rank, length in cause] for cause in RISK_RATIOS)
    return ["+".join(sorted(cocktail)) for cocktail in members]


def write_reports(path, report_count, case_count, has_long_lists):
    """Simulate effects of a common class, its interaction, a rare pair and the number of drugs.

    With `has_long_lists`, the cases and ten times as many other reports have 40 to 100 drugs.
    """
    rng = np.random.default_rng(report_count + case_count)
    codes = rng.permutation(generate_atc_codes())[:3000]
    drug_counts = simulate_drug_counts(report_count, rng)
    if has_long_lists:
        long_reports = rng.choice(report_count, 11 * case_count, replace=False)
        # Sampling with replacement shortens a list by about a quarter.
        drug_counts[long_reports] = rng.integers(52, 135, len(long_reports))
    drugs = simulate_drug_lists(drug_counts, len(codes), rng)

    def find_exposed(rank, prefix_length):
        return drugs @ np.char.startswith(codes, codes[rank][:prefix_length])

    risk = np.sqrt(np.diff(drugs.indptr)) * (drug_counts > 50 if has_long_lists else 1)
    for cause, ratio in RISK_RATIOS.items():
        risk *= np.where(np.all([find_exposed(*member) for member in cause], axis=0), ratio, 1)
    is_case = rng.random(report_count) < risk * case_count / risk.sum()
    columns = {"atc": convert_to_name_lists(drugs, codes), "event": is_case}
    pl.DataFrame({"report_id": np.arange(report_count)} | columns).write_parquet(path)


def get_scan_path(report_count, event_count):
    """Events have 20 to 2,000 cases, and half of them fewer than 65."""
    exponents = np.random.default_rng(event_count).random(event_count) ** 2
    case_counts = np.round(20 * 100**exponents).astype(int)
    name = f"scan_{report_count}_of_{event_count}.parquet"
    return generate_once(name, write_scan, report_count, case_counts)


def write_scan(path, report_count, case_counts):
    """Simulate an event for each of `case_counts`, with up to five true causes.

    A cause is one to three of a random report's drugs or their classes, and supplies 5 to 15% of
    the cases. Other cases are drawn in proportion to the square root of the number of drugs.
    """
    event_count = len(case_counts)
    rng = np.random.default_rng(report_count + event_count)
    codes = rng.permutation(generate_atc_codes())[:3000]
    drugs = simulate_drug_lists(simulate_drug_counts(report_count, rng), len(codes), rng)
    reports_by_drug, cumulative = drugs.T.tocsr(), np.cumsum(np.sqrt(np.diff(drugs.indptr)))

    def find_exposed_to_random_class(drug):
        in_class = np.char.startswith(codes, codes[drug][: rng.choice([4, 5, 7])])
        is_exposed = np.zeros(report_count, bool)
        is_exposed[reports_by_drug[np.flatnonzero(in_class)].indices] = True
        return is_exposed

    event_cases = []
    for case_count in case_counts:
        cases = []
        for report in rng.integers(report_count, size=rng.integers(6)):
            members = rng.permutation(drugs[[report]].indices)[: rng.integers(1, 4)]
            masks = list(map(find_exposed_to_random_class, members))
            exposed = rng.permutation(np.flatnonzero(np.all(masks, axis=0)))
            cases += exposed[: int(case_count * rng.uniform(0.05, 0.15))].tolist()
        cases += np.searchsorted(cumulative, rng.random(2 * case_count) * cumulative[-1]).tolist()
        event_cases.append(list(dict.fromkeys(cases))[:case_count])
    rows = np.concatenate(event_cases)
    event_indices = np.repeat(np.arange(event_count), list(map(len, event_cases)))
    entries = (np.ones(len(rows), bool), (rows, event_indices))
    events = csr_array(entries, shape=(report_count, event_count))
    names = [f"event {number:05}" for number in range(event_count)]
    columns = {
        "report_id": np.arange(report_count),
        "atc": convert_to_name_lists(drugs, codes),
        "events": convert_to_name_lists(events, names),
    }
    pl.DataFrame(columns).write_parquet(path)
