"""The two-drug measures against emcAdr 1.3, and on CRESCENDDI's counts."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import gamma

from noxsift.analyses.disproportionality.drug_pairs import build_pair_frame
from noxsift.stats.disproportionality.drug_pairs import compute_pair_measures
from noxsift.stats.roc import compute_roc_auc


def compute_measures(cells):
    """From the cells n000 to n111: first drug, second drug, event."""

    def sum_cells(pattern):
        names = [
            n for n in cells if all(p in (".", c) for p, c in zip(pattern, n[1:], strict=True))
        ]
        return sum(np.atleast_1d(cells[name]) for name in names)

    return compute_pair_measures(
        n_both=sum_cells("11."),
        n_first=sum_cells("1.."),
        n_second=sum_cells(".1."),
        cases_both=sum_cells("111"),
        cases_first=sum_cells("1.1"),
        cases_second=sum_cells(".11"),
        n_total=sum_cells("..."),
        cases_total=sum_cells("..1"),
    )


def test_equals_emcadr(shared):
    reference = pl.read_csv(shared / "reference/cocktails/emcadr_pair_metrics.csv")
    actual = compute_measures({c.name: c.to_numpy() for c in reference.select(r"^n\d+$")})
    n_cases = reference["n111"].to_numpy()
    has_cases = n_cases > 0
    assert actual.prr_signal.tolist() == (reference["PRR_signal"] == 1).to_list()
    # emcAdr rounds z to 1.96, and bounds Ω by a normal approximation.
    assert actual.css[has_cases] == pytest.approx(reference["CSS"].to_numpy()[has_cases], rel=1e-4)
    omega = reference["omega_025"].to_numpy()[has_cases] + 1.959964 / (
        np.log(2) * np.sqrt(n_cases[has_cases])
    )
    assert actual.omega[has_cases] == pytest.approx(omega, abs=1e-6)
    bound = gamma.ppf(0.025, n_cases + 0.5, scale=1 / (actual.expected + 0.5))
    assert actual.omega_lower == pytest.approx(np.log2(bound))
    assert build_pair_frame(actual, n_cases).filter(~has_cases).select(
        "css", "prr_signal"
    ).unique().rows() == [(None, False)]


def test_a_drug_never_taken_alone_has_no_omega():
    cells = {"n000": 900, "n001": 9, "n010": 50, "n011": 2, "n110": 10, "n111": 5}
    row = build_pair_frame(compute_measures(cells), np.array([5])).row(0, named=True)
    assert (row["omega"], row["omega_lower"], row["prr_signal"]) == (None, None, False)


def test_auc_on_crescenddi(shared):
    directory = shared / "data/reference-sets"
    counts = pl.concat(
        pl.read_csv(directory / f"crescenddi_{kind}_faers_counts.csv").with_columns(label=label)
        for kind, label in (("positive", True), ("negative", False))
    )
    # The negatives were chosen to have a case with both drugs, so the positives must be too.
    counts = counts.filter(pl.col("n_111") > 0)
    sizes = {"11": "d1_d2", "10": "d1_not_d2", "01": "not_d1_d2", "00": "not_d1_not_d2"}
    cells = {f"n{drugs}1": counts[f"n_{drugs}1"].to_numpy() for drugs in sizes}
    for drugs, size in sizes.items():
        cells[f"n{drugs}0"] = counts[f"{size}_counter"].to_numpy() - cells[f"n{drugs}1"]
    actual, labels = compute_measures(cells), counts["label"].to_numpy()
    assert compute_roc_auc(labels, actual.omega_lower).auc == pytest.approx(0.57, abs=0.01)
    assert compute_roc_auc(labels, actual.css).auc == pytest.approx(0.52, abs=0.01)
