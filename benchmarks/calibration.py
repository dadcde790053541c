"""Simulation-based calibration of the shrinkage sampler (Talts and others 2018).

Coefficients are drawn from the prior and cases from the model, which is then fitted. If the sampler
is exact, the rank of each true value among the draws is uniform. The priors are implemented here
from their definitions, independently of the sampler.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from scipy.sparse import csr_array
from scipy.special import expit

from benchmarks.harness import print_row
from noxsift.stats.horseshoe.priors import ShrinkagePrior
from noxsift.stats.horseshoe.sampler import MultiChainSampler, Predictors, SamplerConfig

_COMMON = {"unshrunk_sd": 1, "intercept_sd": 1}
_RARE = {"unshrunk_sd": 0.5, "intercept_mean": -7, "intercept_sd": 0.5}
SCENARIOS = {
    "horseshoe": (ShrinkagePrior("horseshoe", 0.2, slab=1.5, **_COMMON), 300),
    "lasso": (ShrinkagePrior("lasso", 0.7, **_COMMON), 300),
    "horseshoe, rare events": (ShrinkagePrior("horseshoe", 0.3, slab=2, **_RARE), 4000),
    "lasso, rare events": (ShrinkagePrior("lasso", 0.7, **_RARE), 4000),
}
"""Each scenario's prior and number of reports."""


@dataclass(frozen=True)
class CalibrationSummary:
    p: float
    """The smallest p-value for uniform ranks, with a Bonferroni correction."""
    worst_quantity: str
    coverage: float
    """The proportion of true coefficients inside their 90% intervals."""
    median_cases: float


def simulate_predictors(report_count, rng):
    """Simulate two unshrunk covariates, a drug count, and drugs with collinear pairs."""
    drugs = rng.random((report_count, 9)) < [0.5, 0.2, 0.1, 0.1, 0.05, 0.05, 0.02, 0.01, 0.03]
    drugs[:, 3] = drugs[:, 2]
    drugs[:, 5] |= drugs[:, 4]
    drugs[:, 8] |= ~drugs[:, 0]
    numeric = np.column_stack([rng.integers(-2, 3, report_count), drugs[:, [1, 4, 6]].sum(axis=1)])
    indicators = np.column_stack([rng.random(report_count) < 0.1, drugs])
    shrunk = np.r_[False, True, False, np.ones(9, bool)]
    return Predictors(numeric.astype(float), csr_array(indicators), shrunk)


def sample_prior(prior, shrunk, rng, draw_count):
    """Return rows of coefficients, and the corresponding rows of scales."""
    local_shape, global_shape = (draw_count, len(shrunk)), (draw_count, 1)
    if prior.family == "lasso":
        scales = prior.scale * rng.chisquare(1, global_shape)
        beta = rng.laplace(0, scales, local_shape)
    else:
        tau = abs(prior.scale * rng.standard_cauchy(global_shape))
        slab = prior.slab * rng.gamma(2, 0.5, global_shape) ** -0.5
        local = tau * rng.standard_cauchy(local_shape)
        beta = rng.normal(0, np.sqrt(slab**2 * local**2 / (slab**2 + local**2)))
        scales = np.hstack([tau, slab])
    return np.where(shrunk, beta, rng.normal(0, prior.unshrunk_sd, local_shape)), scales


def run_calibration(scenario, dataset_count, thinning, draw_count, warm_up, fitted_scale=None):
    """Test the ranks for uniformity. `fitted_scale` deliberately misspecifies the prior."""
    prior, report_count = SCENARIOS[scenario]
    rng = np.random.default_rng(list(SCENARIOS).index(scenario))
    predictors = simulate_predictors(report_count, rng)
    design = np.column_stack(
        [np.ones(report_count), predictors.numeric, predictors.indicators.toarray()]
    )
    distinct_rows, inverse = np.unique(design, axis=0, return_inverse=True)
    fitted_prior = replace(prior, scale=fitted_scale or prior.scale)
    ranks, case_counts = [], []
    true_values = zip(*sample_prior(prior, predictors.shrunk, rng, dataset_count), strict=True)
    for seed, (slopes, true_scales) in enumerate(true_values):
        centered_intercept = rng.normal(prior.intercept_mean, prior.intercept_sd)
        true_beta = np.r_[centered_intercept - design[:, 1:].mean(axis=0) @ slopes, slopes]
        cases = rng.random(report_count) < expit(design @ true_beta)
        with np.errstate(all="ignore"):
            config = SamplerConfig(chains=1, seed=seed, threads=1)
            sampler = MultiChainSampler(predictors, cases, fitted_prior, config)
            sampler.run_warm_up(warm_up)
            beta_draws, scale_draws = sampler.extend_chains(thinning * draw_count)
        # Row 0 is the true value. The log-likelihood's rank detects a sampler that ignores data.
        beta = np.vstack([true_beta, beta_draws[0]])
        scales = np.vstack([true_scales, np.column_stack([s[0] for s in scale_draws.values()])])
        logits = beta @ distinct_rows.T
        log_likelihood = logits @ np.bincount(inverse, cases)
        log_likelihood -= np.logaddexp(0, logits) @ np.bincount(inverse)
        values = np.column_stack([beta, np.abs(beta[:, 4:]).sum(axis=1), log_likelihood, scales])
        ranks.append((values[thinning::thinning] < values[0]).sum(axis=0))
        case_counts.append(cases.sum())
    width = design.shape[1]
    names = [*(f"beta {j}" for j in range(width)), "L1 norm", "log-likelihood", *scale_draws]
    uniforms = (np.array(ranks) + rng.random((dataset_count, len(names)))) / (draw_count + 1)
    # Folded ranks detect intervals that are too wide or too narrow.
    p = np.minimum(*(stats.kstest(u, "uniform").pvalue for u in (uniforms, abs(2 * uniforms - 1))))
    coverage = (abs(uniforms[:, :width] - 0.5) < 0.45).mean()
    return CalibrationSummary(
        min(1.0, 2 * len(names) * p.min()), names[p.argmin()], coverage, np.median(case_counts)
    )


def run_benchmark(dataset_count=1000):
    for scenario in SCENARIOS:
        summary = run_calibration(scenario, dataset_count, thinning=8, draw_count=19, warm_up=100)
        print_row(
            f"{scenario}: {dataset_count:,} data sets, median {summary.median_cases:.0f} cases",
            f"adjusted p = {summary.p:.2f}; 90% intervals cover {summary.coverage:.1%}",
            "p above 0.01; 90%",
        )
