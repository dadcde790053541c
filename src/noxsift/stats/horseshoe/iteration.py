"""One iteration of a chain, and the moves that evaluate the full likelihood."""

import math

from numpy.random import Generator

from noxsift.core.arrays import Floats
from noxsift.core.jit import jit, jit_no_alloc
from noxsift.stats.horseshoe.coordinate_moves import update_indicators
from noxsift.stats.horseshoe.model import GaussianApproximation, ShrinkageModel
from noxsift.stats.horseshoe.priors import HORSESHOE
from noxsift.stats.horseshoe.scale_moves import (
    compute_joint_log_prior,
    evaluate_approximation,
    update_collinear_pairs,
    update_scales,
    update_variances,
)
from noxsift.stats.horseshoe.state import (
    ChainState,
    accept_or_reject,
    get_current_slot,
    get_hyperparameters,
    start_proposal,
    update_likelihood,
)
from noxsift.stats.linalg import (
    add_scaled,
    copy_into,
    dot,
    factorize_cholesky,
    solve_lower,
    solve_upper,
)

MAX_HMC_INDICATORS = 300
# An indicator joins the HMC move if its information exceeds this fraction of its prior precision.
_MIN_INFORMATION_RATIO = 0.1
_MAX_LEAPFROG_STEPS = 4
_SMALL_ROW_COUNT = 50_000


@jit
def run_iterations(
    model: ShrinkageModel,
    approximation: GaussianApproximation,
    state: ChainState,
    step_size: float,
    draws: Floats,
    rng: Generator,
) -> float:
    """Fill each row of `draws` with the coefficients, τ and 1 / c².

    Returns the mean acceptance probability of the HMC move, for tuning `step_size`.
    """
    acceptance, n_rescalings = 0.0, 4 if len(model.data.trials) < _SMALL_ROW_COUNT else 1
    for row in range(len(draws)):
        update_indicators(model, approximation, state, rng)
        update_variances(model, state, rng)
        # Update τ alone, then c alone.
        for is_slab in range(2 if model.family == HORSESHOE else 1):
            direction = (1.0 - is_slab, float(is_slab), 0.0)
            update_scales(direction, model, approximation, state, get_current_slot(state), rng)
        for _ in range(n_rescalings if len(approximation.separating) else 0):
            _scale_separating_coefficient(model, approximation, state, rng)
        slot = get_current_slot(state)
        _update_tau_jointly(model, approximation, state, rng)
        if get_current_slot(state) == slot:
            # The gradient has been stale since `update_indicators`.
            update_likelihood(model, state, slot)
        acceptance += _run_hmc(model, approximation, state, step_size, rng)
        slot, width = get_current_slot(state), len(model.shrunk)
        copy_into(draws[row][:width], state.beta[slot])
        copy_into(draws[row][width:], state.scales[slot])
    return acceptance / len(draws)


@jit_no_alloc
def _scale_separating_coefficient(
    model: ShrinkageModel, approximation: GaussianApproximation, state: ChainState, rng: Generator
) -> None:
    """Take a multiplicative step, since separation gives a long tail that is not Gaussian.

    The intercept compensates, to preserve the odds of the exposed rows, the others, or neither.
    """
    old, new, patterns = get_current_slot(state), start_proposal(state), model.data.patterns
    j = approximation.separating[int(rng.random() * len(approximation.separating))]
    log_factor = (0.2 if rng.random() < 0.5 else 0.5) * rng.standard_normal()
    state.beta[new, j] *= math.exp(log_factor)
    state.variance[new, j] *= math.exp(2 * log_factor if model.family == HORSESHOE else log_factor)
    if rng.random() < 0.5:
        state.scales[new, 1] *= math.exp(-2 * log_factor)
    pivot = 0.5 * int(3 * rng.random())
    if j < len(patterns):
        # A common indicator is centred, so the pivot is one of its two centred values.
        pivot = patterns[j, int(rng.random() * patterns.shape[1])]
    state.beta[new, 0] -= pivot * (state.beta[new, j] - state.beta[old, j])
    log_correction = log_factor
    for slot in range(2):
        hyper = get_hyperparameters(model, state, slot)
        log_prior = compute_joint_log_prior(model, state.beta[slot], state.variance[slot], hyper)
        log_correction += log_prior if slot == new else -log_prior
    update_likelihood(model, state, new)
    accept_or_reject(state, log_correction, rng)


@jit_no_alloc
def _update_tau_jointly(
    model: ShrinkageModel, approximation: GaussianApproximation, state: ChainState, rng: Generator
) -> None:
    """Make two moves under the approximation, in random order, with one delayed acceptance."""
    old, new = get_current_slot(state), start_proposal(state)
    direction, pair_turn = (1.0, 1.0 if rng.random() < 0.2 else 0.0, 1.0), int(2 * rng.random())
    for turn in range(2):
        if turn == pair_turn:
            update_collinear_pairs(model, approximation, state, new, rng)
        else:
            update_scales(direction, model, approximation, state, new, rng)
    old_beta, beta = state.beta[old], state.beta[new]
    log_correction = evaluate_approximation(approximation, old_beta)
    log_correction -= evaluate_approximation(approximation, beta)
    for row in range(len(approximation.unshrunk)):
        j, slopes = approximation.unshrunk[row], approximation.unshrunk_slopes[row]
        beta[j] += dot(beta, slopes) - dot(old_beta, slopes)
        log_correction -= 0.5 * (beta[j] ** 2 - old_beta[j] ** 2) / model.unshrunk_variance[j]
    update_likelihood(model, state, new)
    accept_or_reject(state, log_correction, rng)


@jit_no_alloc
def _select_hmc_coefficients(model: ShrinkageModel, information: Floats, state: ChainState) -> int:
    """Fill `state.selected`, and `state.vectors[0]` with their prior precisions; count them."""
    slot, n_dense, ratio = get_current_slot(state), len(model.data.patterns), _MIN_INFORMATION_RATIO
    while True:
        size = 0
        for j in range(len(model.shrunk)):
            precision = 1 / state.variance[slot, j] + model.shrunk[j] * state.scales[slot, 1]
            if j < n_dense or information[j, j] > ratio * precision:
                state.selected[size], state.vectors[0, size] = j, precision
                size += 1
        if size <= n_dense + MAX_HMC_INDICATORS:
            return size
        ratio *= 1.3


@jit_no_alloc
def _run_hmc(
    model: ShrinkageModel,
    approximation: GaussianApproximation,
    state: ChainState,
    step_size: float,
    rng: Generator,
) -> float:
    """Run Hamiltonian Monte Carlo on the coefficients that the data inform, with fixed scales.

    The mass matrix is the approximate posterior precision, so one or two steps suffice.
    """
    old, new = get_current_slot(state), start_proposal(state)
    size = _select_hmc_coefficients(model, approximation.information, state)
    selected, cholesky, beta = state.selected, state.cholesky, state.beta[new]
    precision, momentum, work = state.vectors[0], state.vectors[1][:size], state.vectors[2][:size]
    for row in range(size):
        for column in range(row + 1):
            cholesky[row, column] = approximation.information[selected[row], selected[column]]
        cholesky[row, row] += precision[row]
        momentum[row] = rng.standard_normal()
    factorize_cholesky(cholesky, size)
    # An occasional short step escapes from regions of much higher curvature.
    angle = step_size * (0.6 + 0.6 * rng.random()) * (0.3 if rng.random() < 0.1 else 1.0)
    # For a standard normal target, this leapfrog step is an exact rotation by `angle`.
    drift, kick = math.sin(angle), math.tan(angle / 2)
    n_steps = min(math.ceil(1.0 / step_size), _MAX_LEAPFROG_STEPS)
    energy = dot(momentum, momentum)
    for step in range(n_steps + 1):
        gradient = state.gradient[new if step else old]
        for row in range(size):
            work[row] = gradient[selected[row]] - precision[row] * beta[selected[row]]
        solve_lower(cholesky, work)
        add_scaled(momentum, 2 * kick if 0 < step < n_steps else kick, work)
        if step < n_steps:
            copy_into(work, momentum)
            solve_upper(cholesky, work)
            for row in range(size):
                beta[selected[row]] += drift * work[row]
            update_likelihood(model, state, new)
    for row in range(size):
        energy += precision[row] * (state.beta[old, selected[row]] ** 2 - beta[selected[row]] ** 2)
    return accept_or_reject(state, 0.5 * (energy - dot(momentum, momentum)), rng)
