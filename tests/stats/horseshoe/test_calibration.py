"""A short, seeded run of simulation-based calibration."""

import pytest

from benchmarks.calibration import SCENARIOS, run_calibration

SHORT_RUN = {"thinning": 3, "draw_count": 19, "warm_up": 30}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_true_values_have_uniform_ranks_among_the_draws(scenario):
    summary = run_calibration(scenario, dataset_count=60, **SHORT_RUN)
    assert summary.p > 0.01, summary


def test_calibration_detects_a_misspecified_prior():
    assert run_calibration("lasso", dataset_count=25, fitted_scale=0.03, **SHORT_RUN).p < 0.001
