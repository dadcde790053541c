"""Moves of the prior's scales, and of shrunk coefficients under the Gaussian approximation.

Given the coefficients, τ mixes slowly, because most of them are small only because τ is. So τ also
moves along a path on which the small coefficients grow with it and the large ones are unchanged.
"""

import math

from numpy.random import Generator

from noxsift.core.arrays import Floats
from noxsift.core.jit import jit_no_alloc
from noxsift.stats.horseshoe.coordinate_moves import resample_coefficient
from noxsift.stats.horseshoe.model import MAX_PAIRS, GaussianApproximation, ShrinkageModel
from noxsift.stats.horseshoe.priors import (
    HORSESHOE,
    Hyperparameters,
    compute_log_hyperprior,
    compute_log_prior,
)
from noxsift.stats.horseshoe.state import ChainState, get_current_slot, get_hyperparameters
from noxsift.stats.linalg import copy_into, dot

type Direction = tuple[float, float, float]
"""The rates of change along a path of ln τ, ln c, and the log of the small coefficients."""

# Slice widths. With few cases, the joint posterior of τ and β spans orders of magnitude.
_CONDITIONAL_WIDTH, _JOINT_WIDTH = 2.5, 12.0
_SWEEPS = 3


@jit_no_alloc
def compute_joint_log_prior(
    model: ShrinkageModel, beta: Floats, variance: Floats, hyper: Hyperparameters
) -> float:
    """Compute the log density of the shrunk coefficients, their variances and the scales."""
    log_density = compute_log_hyperprior(hyper, model.scale, model.slab)
    for j in range(len(beta)):
        if model.shrunk[j]:
            log_density += compute_log_prior(beta[j], variance[j], hyper)
    return log_density


@jit_no_alloc
def evaluate_approximation(approximation: GaussianApproximation, beta: Floats) -> float:
    value, quadratic = 0.0, approximation.quadratic
    for j in range(len(beta)):
        lower_product = dot(beta[:j], quadratic[j]) + 0.5 * quadratic[j, j] * beta[j]
        value += beta[j] * (approximation.linear[j] - lower_product)
    return value


@jit_no_alloc
def update_scales(
    direction: Direction,
    model: ShrinkageModel,
    approximation: GaussianApproximation,
    state: ChainState,
    slot: int,
    rng: Generator,
) -> None:
    """Take one slice sampling step along `direction`, for the prior times the approximation.

    With x = (β / noise_scale)², the path multiplies eˣ − 1 by a constant. These transformations
    form a group, so the density on the path, with its Jacobian, gives a generalised Gibbs step.
    """
    beta, variance = state.beta[slot], state.variance[slot]
    new_beta, new_variance = state.vectors[0], state.vectors[1]
    family, tau, slab_precision = get_hyperparameters(model, state, slot)
    width = _JOINT_WIDTH if direction[2] else _CONDITIONAL_WIDTH
    low = -width * rng.random()
    high, t, slice_level = low + width, 0.0, math.inf
    for attempt in range(50):
        factor, log_density = math.exp(2 * direction[2] * t), 0.0
        for j in range(len(beta)):
            beta_factor = variance_factor = 1.0
            if factor != 1 and model.shrunk[j]:
                x = (beta[j] / approximation.noise_scale[j]) ** 2 + 1e-300
                increment = (factor - 1) * -math.expm1(-x)
                x_factor = 1 + math.log1p(increment) / x
                beta_factor = math.sqrt(x_factor)
                # Under the lasso, a large coefficient's variance is proportional to τ |β|.
                variance_factor = x_factor if family == HORSESHOE else math.sqrt(x_factor * factor)
                log_density += math.log(factor / ((1 + increment) * beta_factor))
            new_beta[j], new_variance[j] = beta[j] * beta_factor, variance[j] * variance_factor
        new_slab_precision = slab_precision * math.exp(-2 * direction[1] * t)
        hyper = (family, tau * math.exp(direction[0] * t), new_slab_precision)
        log_density += compute_joint_log_prior(model, new_beta, new_variance, hyper)
        log_density += evaluate_approximation(approximation, new_beta) if direction[2] else 0.0
        if not attempt:
            slice_level = log_density + math.log(rng.random())
        elif log_density > slice_level:
            copy_into(beta, new_beta)
            copy_into(variance, new_variance)
            state.scales[slot, 0], state.scales[slot, 1] = hyper[1], hyper[2]
            return
        elif t < 0:
            low = t
        else:
            high = t
        t = low + (high - low) * rng.random()


@jit_no_alloc
def update_variances(model: ShrinkageModel, state: ChainState, rng: Generator) -> None:
    """Take a random-walk Metropolis step on each log local variance, given its coefficient."""
    slot = get_current_slot(state)
    beta, variance = state.beta[slot], state.variance[slot]
    hyper = get_hyperparameters(model, state, slot)
    for j in range(len(beta)):
        if model.shrunk[j]:
            u = rng.random()
            proposed = variance[j] * (u / (1 - u)) ** 1.5
            log_prior = compute_log_prior(beta[j], proposed, hyper)
            if rng.random() < math.exp(log_prior - compute_log_prior(beta[j], variance[j], hyper)):
                variance[j] = proposed


@jit_no_alloc
def update_collinear_pairs(
    model: ShrinkageModel,
    approximation: GaussianApproximation,
    state: ChainState,
    slot: int,
    rng: Generator,
) -> None:
    """Resample numeric coefficients, and swap or resample pairs, in a reversible random scan."""
    beta, variance = state.beta[slot], state.variance[slot]
    hyper = get_hyperparameters(model, state, slot)
    quadratic, pairs = approximation.quadratic, approximation.collinear_pairs
    for _ in range(_SWEEPS * min(len(pairs), len(model.data.patterns) + MAX_PAIRS)):
        pair = int(rng.random() * len(pairs))
        j, k = pairs[pair, 0], pairs[pair, 1]
        gradient = approximation.linear[j] - dot(beta, quadratic[j])
        curvature, coupling = quadratic[j, j], 0.0
        if k != j:
            gradient_k = approximation.linear[k] - dot(beta, quadratic[k])
            cross, curvature_k = quadratic[j, k], quadratic[k, k]
            if rng.random() < 0.3:
                sign = math.copysign(1.0, cross)
                step = sign * beta[k] - beta[j]
                curvature += curvature_k - 2 * abs(cross)
                loss = step * (0.5 * curvature * step - gradient + sign * gradient_k)
                if rng.random() < math.exp(-loss):
                    beta[j], beta[k] = sign * beta[k], sign * beta[j]
                    variance[j], variance[k] = variance[k], variance[j]
                continue
            # Coefficient k shifts with its conditional mode, given j and its own prior.
            precision = 1 / variance[k] + hyper[2]
            coupling = -cross / (curvature_k + precision)
            gradient += coupling * (gradient_k - precision * beta[k])
            curvature = max(curvature + coupling * cross, 1e-9)
        old = beta[j]
        surrogate = (old, gradient, curvature, 0.0, 0.0)
        beta[j], variance[j] = resample_coefficient(old, variance[j], surrogate, hyper, rng)
        beta[k] += coupling * (beta[j] - old)
