"""The state of a chain, double-buffered: one slot is current, and the other holds a proposal."""

import math
from typing import NamedTuple

from numpy.random import Generator

from noxsift.core.arrays import Floats, Ints
from noxsift.core.jit import jit_no_alloc
from noxsift.stats.horseshoe.likelihood import compute_log_likelihood
from noxsift.stats.horseshoe.model import ShrinkageModel
from noxsift.stats.horseshoe.priors import Hyperparameters
from noxsift.stats.linalg import copy_into

CURRENT_SLOT, INTERCEPT_DEVIATION = 0, 1
"""Indices into `ChainState.scalars`. The deviation is from the intercept's prior mean."""


class ChainState(NamedTuple):
    """The fields up to `log_likelihood` are indexed by slot; those after `scalars` are buffers."""

    beta: Floats
    variance: Floats
    """The local variances; for an unshrunk coefficient, its prior variance."""
    scales: Floats
    """τ and 1 / c²."""
    odds: Floats
    gradient: Floats
    log_likelihood: Floats
    scalars: Floats
    buffer: Floats
    vectors: Floats
    cholesky: Floats
    selected: Ints


@jit_no_alloc
def get_current_slot(state: ChainState) -> int:
    return int(state.scalars[CURRENT_SLOT])


@jit_no_alloc
def get_hyperparameters(model: ShrinkageModel, state: ChainState, slot: int) -> Hyperparameters:
    return model.family, state.scales[slot, 0], state.scales[slot, 1]


@jit_no_alloc
def start_proposal(state: ChainState) -> int:
    """Copy the current parameters to the other slot, and return that slot."""
    current = get_current_slot(state)
    copy_into(state.beta[1 - current], state.beta[current])
    copy_into(state.variance[1 - current], state.variance[current])
    copy_into(state.scales[1 - current], state.scales[current])
    return 1 - current


@jit_no_alloc
def update_likelihood(model: ShrinkageModel, state: ChainState, slot: int) -> None:
    """Recompute the odds, gradient and log-likelihood of `slot`."""
    state.log_likelihood[slot] = compute_log_likelihood(
        model.data, state.beta[slot], state.odds[slot], state.gradient[slot], state.buffer
    )


@jit_no_alloc
def accept_or_reject(state: ChainState, log_correction: float, rng: Generator) -> float:
    """Apply the Metropolis-Hastings rule to the proposal, and return its acceptance probability.

    `log_correction` is the log acceptance ratio without the likelihood ratio.
    """
    current = get_current_slot(state)
    log_ratio = state.log_likelihood[1 - current] - state.log_likelihood[current] + log_correction
    probability = math.exp(min(log_ratio, 0.0)) if math.isfinite(log_ratio) else 0.0
    if rng.random() < probability:
        state.scalars[CURRENT_SLOT] = 1 - current
    return probability
