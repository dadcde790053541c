import numpy as np
import pytest
from scipy.stats import gamma
from scipy.stats.contingency import relative_risk

from noxsift.stats.disproportionality.drug_pairs import compute_pair_measures

REPORT_COUNTS = np.array([10_100, 1050, 1100, 100])
"""With neither drug, with the first only, with the second only, and with both."""
MARGINS = {"both": [3], "first": [1, 3], "second": [2, 3], "total": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("case_counts", "expected_odds", "is_signal"),
    [
        ([100, 50, 100, 40], 0.05 + 0.1 - 0.01, True),
        ([100, 50, 100, 10], 0.05 + 0.1 - 0.01, False),
        # A drug with lower odds than the background contributes nothing.
        ([100, 1, 100, 40], 0.1, True),
    ],
)
def test_measures_equal_their_definitions(case_counts, expected_odds, is_signal):
    n = {name: REPORT_COUNTS[cells].sum() for name, cells in MARGINS.items()}
    x = {name: np.array(case_counts)[cells].sum() for name, cells in MARGINS.items()}
    actual = compute_pair_measures(
        **{f"n_{name}": np.array([count]) for name, count in n.items()},
        **{f"cases_{name}": np.array([count]) for name, count in x.items()},
    )
    expected = 100 * expected_odds / (1 + expected_odds)
    posterior = gamma(x["both"] + 0.5, scale=1 / (expected + 0.5))
    assert actual.expected == pytest.approx(expected)
    omega = np.hstack([actual.omega, actual.omega_lower, actual.omega_upper])
    assert omega == pytest.approx(np.log2([posterior.mean(), *posterior.interval(0.95)]))
    pair, first, second = (
        relative_risk(x[k], n[k], x["total"] - x[k], n["total"] - n[k]).confidence_interval()
        for k in ("both", "first", "second")
    )
    assert actual.css == pytest.approx(pair.low / max(first.high, second.high))
    assert actual.prr_signal == (pair.low > max(first.low, second.low)) == is_signal
