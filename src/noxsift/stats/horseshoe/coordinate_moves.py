"""Metropolis-Hastings moves of one coefficient, or of two that compete for the same cases.

A coefficient moves together with its local variance, so that it can jump between the prior's spike
at zero and the value that the data support.
"""

import math

from numpy.random import Generator

from noxsift.core.jit import jit_no_alloc
from noxsift.stats.horseshoe.likelihood import BinomialData, scale_odds, sum_risks
from noxsift.stats.horseshoe.model import MAX_PAIRS, GaussianApproximation, ShrinkageModel
from noxsift.stats.horseshoe.priors import (
    LASSO,
    UNSHRUNK,
    Hyperparameters,
    compute_log_prior,
    compute_variance_quantile,
    estimate_median_variance,
)
from noxsift.stats.horseshoe.state import (
    INTERCEPT_DEVIATION,
    ChainState,
    get_current_slot,
    get_hyperparameters,
)
from noxsift.stats.linalg import dot

type Surrogate = tuple[float, float, float, float, float]
"""An approximation to one coefficient's log-likelihood: origin, slope, curvature, size and risk.

At distance d from the origin it is slope d − curvature d² / 2 − size ln(1 + risk (eᵈ − 1)).
"""
type Proposal = tuple[float, float, float]
"""A mixture: the location and scale of a logistic distribution, and the weight of the prior."""

_INNER_STEPS = 4
_LOGISTIC_SCALE = 0.65
_MAX_JUMP = 50.0


@jit_no_alloc
def _evaluate_surrogate(surrogate: Surrogate, beta: float) -> float:
    origin, slope, curvature, size, risk = surrogate
    distance = beta - origin
    value = distance * (slope - 0.5 * curvature * distance)
    return value - size * math.log1p(risk * math.expm1(distance)) if size else value


@jit_no_alloc
def _build_proposal(surrogate: Surrogate, hyper: Hyperparameters, prior_weight: float) -> Proposal:
    """Centre the proposal on the surrogate's mode, shrunk as by the prior's tail."""
    origin, slope, precision, size, risk = surrogate
    family, tau, slab_precision = hyper
    if size:
        cases = min(max(slope, 0.0), size)
        non_cases = size - cases + 0.5
        mode = origin + math.log((cases + 0.5) * (1 - risk) / (non_cases * risk))
        precision = 1 / (1 / (cases + 0.5) + 1 / non_cases)
    else:
        mode = origin + slope / precision
    if family == LASSO:
        mode = math.copysign(max(abs(mode) - 1 / (precision * tau), 0.0), mode)
    total = precision + slab_precision
    return mode * precision / total, _LOGISTIC_SCALE / math.sqrt(total), prior_weight


@jit_no_alloc
def _sample_proposal(
    proposal: Proposal, variance: float, hyper: Hyperparameters, rng: Generator
) -> tuple[float, float]:
    """Sample a coefficient and its local variance."""
    location, scale, prior_weight = proposal
    family, _, slab_precision = hyper
    u, v = rng.random(), rng.random()
    if u < prior_weight:
        if family != UNSHRUNK:
            variance = compute_variance_quantile(v, hyper)
        return rng.standard_normal() / math.sqrt(1 / variance + slab_precision), variance
    beta = location + scale * math.log((u - prior_weight) / (1 - u))
    if family != UNSHRUNK:
        variance = estimate_median_variance(beta, hyper) * v / (1 - v)
    return beta, variance


@jit_no_alloc
def _compute_log_weight(
    beta: float, variance: float, proposal: Proposal, hyper: Hyperparameters
) -> float:
    """Compute ln(prior density / proposal density)."""
    location, scale, prior_weight = proposal
    z = abs(beta - location) / scale
    factor = (1 - prior_weight) / (scale * (1 + math.exp(-z)) ** 2)
    if hyper[0] != UNSHRUNK:
        ratio = variance / estimate_median_variance(beta, hyper)
        factor *= ratio / (1 + ratio) ** 2
    exponent = -z - compute_log_prior(beta, variance, hyper)
    if exponent > 0:
        return -exponent - math.log(factor + prior_weight * math.exp(-exponent))
    return -math.log(factor * math.exp(exponent) + prior_weight)


@jit_no_alloc
def resample_coefficient(
    beta: float, variance: float, surrogate: Surrogate, hyper: Hyperparameters, rng: Generator
) -> tuple[float, float]:
    """Take independence Metropolis steps that are reversible for the prior times `surrogate`."""
    proposal = _build_proposal(surrogate, hyper, 0.6)
    weight = _evaluate_surrogate(surrogate, beta)
    weight += _compute_log_weight(beta, variance, proposal, hyper)
    for _ in range(_INNER_STEPS):
        new_beta, new_variance = _sample_proposal(proposal, variance, hyper, rng)
        new_weight = _evaluate_surrogate(surrogate, new_beta)
        new_weight += _compute_log_weight(new_beta, new_variance, proposal, hyper)
        if rng.random() < math.exp(new_weight - weight):
            beta, variance, weight = new_beta, new_variance, new_weight
    return beta, variance


@jit_no_alloc
def _shift_odds(data: BinomialData, state: ChainState, j: int, step: float) -> float:
    """Update the odds for a `step` in indicator `j`, and return the change in log-likelihood."""
    gain = data.case_sums[j] * step
    gain -= scale_odds(data, j, state.odds[get_current_slot(state)], math.exp(step))
    shift = data.means[j] * step
    gain -= data.intercept_precision * shift * (state.scalars[INTERCEPT_DEVIATION] + 0.5 * shift)
    state.scalars[INTERCEPT_DEVIATION] += shift
    return float(gain)


@jit_no_alloc
def _fit_surrogate(data: BinomialData, state: ChainState, j: int, origin: float) -> Surrogate:
    """Match one binomial to the gradient and curvature of indicator `j` at `origin`."""
    slot, cases = get_current_slot(state), data.case_sums[j]
    fitted, squares = sum_risks(data, j, state.odds[slot], math.exp(origin - state.beta[slot, j]))
    risk = min(max(squares / (fitted + 1e-300), 1e-100), 1 - 1e-9)
    size = max(fitted / risk, cases, 1e-100)
    return origin, cases, 0.0, size, max(fitted / size, 1e-100)


@jit_no_alloc
def update_indicators(
    model: ShrinkageModel, approximation: GaussianApproximation, state: ChainState, rng: Generator
) -> None:
    """Update each indicator by delayed acceptance, then swap competing pairs.

    The exact likelihood of the indicator's rows corrects each proposal. The gradient becomes stale.
    """
    data, slot = model.data, get_current_slot(state)
    beta, variance = state.beta[slot], state.variance[slot]
    hyper = get_hyperparameters(model, state, slot)
    state.scalars[INTERCEPT_DEVIATION] = dot(beta, data.means) - data.intercept_mean
    for j in range(len(data.patterns), len(beta)):
        old, surrogate = beta[j], _fit_surrogate(data, state, j, approximation.center[j])
        prior = hyper if model.shrunk[j] else (UNSHRUNK, 1.0, 0.0)
        new, new_variance = resample_coefficient(old, variance[j], surrogate, prior, rng)
        if 0 < abs(new - old) < _MAX_JUMP:
            gain = _shift_odds(data, state, j, new - old)
            error = gain - _evaluate_surrogate(surrogate, new) + _evaluate_surrogate(surrogate, old)
            if rng.random() < math.exp(error):
                beta[j], variance[j] = new, new_variance
                state.log_likelihood[slot] += gain
            else:
                _shift_odds(data, state, j, old - new)

    # Indicator j takes the coefficient of k, and k is refitted to the cases that j released.
    for _ in range(min(len(model.competing_pairs), MAX_PAIRS)):
        pair = int(rng.random() * len(model.competing_pairs))
        j, k = model.competing_pairs[pair, 0], model.competing_pairs[pair, 1]
        old_j, old_k = beta[j], beta[k]
        if not abs(old_k - old_j) < _MAX_JUMP:
            continue
        gain = _shift_odds(data, state, j, old_k - old_j)
        forward = _build_proposal(_fit_surrogate(data, state, k, old_j), hyper, 0.1)
        new_k, new_variance = _sample_proposal(forward, variance[j], hyper, rng)
        if abs(new_k - old_k) < _MAX_JUMP:
            beta[j] = old_k
            reverse = _build_proposal(_fit_surrogate(data, state, j, new_k), hyper, 0.1)
            log_correction = _compute_log_weight(new_k, new_variance, forward, hyper)
            log_correction -= _compute_log_weight(old_j, variance[j], reverse, hyper)
            gain += _shift_odds(data, state, k, new_k - old_k)
            if rng.random() < math.exp(gain + log_correction):
                beta[k], variance[j], variance[k] = new_k, variance[k], new_variance
                state.log_likelihood[slot] += gain
                continue
            _shift_odds(data, state, k, old_k - new_k)
        beta[j] = old_j
        _shift_odds(data, state, j, old_j - old_k)
