"""One Markov chain: its initial state, and its adaptation during warm-up."""

import math
from collections.abc import Iterator

import numpy as np

from noxsift.core.arrays import Floats
from noxsift.stats.horseshoe.iteration import MAX_HMC_INDICATORS, run_iterations
from noxsift.stats.horseshoe.likelihood import (
    allocate_buffer,
    compute_bernoulli_variance,
    compute_information,
    compute_log_likelihood,
)
from noxsift.stats.horseshoe.model import GaussianApproximation, ShrinkageModel, build_approximation
from noxsift.stats.horseshoe.priors import HORSESHOE
from noxsift.stats.horseshoe.state import CURRENT_SLOT, ChainState

_TARGET_ACCEPTANCE = 0.8
_TUNING_INTERVAL = 2
# The data entries that one compiled call visits. It bounds the latency of progress and interrupts.
_MAX_BATCH_COST = 10**7


class MarkovChain:
    """Yields draws in batches, with a column for each coefficient, τ and 1 / c²."""

    def __init__(
        self, model: ShrinkageModel, approximation: GaussianApproximation, rng: np.random.Generator
    ) -> None:
        self._model, self._approximation, self._rng = model, approximation, rng
        self._state, self._step_size = _initialize_state(model, approximation, rng), 0.5

    @property
    def odds(self) -> Floats:
        return np.asarray(self._state.odds[self._slot])

    @property
    def _slot(self) -> int:
        return int(self._state.scalars[CURRENT_SLOT])

    def iter_warm_up(self, iterations: int) -> Iterator[Floats]:
        """Tune the step size, and refit the approximation after 20%, 50% and 100% of warm-up."""
        n_batches, state = iterations // _TUNING_INTERVAL, self._state
        for window in (n_batches // 5, n_batches // 2 - n_batches // 5, n_batches - n_batches // 2):
            center, gradient = np.zeros((2, len(self._model.shrunk)))
            variance, n_averaged = np.zeros_like(self.odds), window - window // 2
            for batch in range(window):
                draws, acceptance = self._run_batch(_TUNING_INTERVAL)
                log_change = (acceptance - _TARGET_ACCEPTANCE) / math.sqrt(batch / 2 + 1)
                self._step_size = min(self._step_size * math.exp(log_change), math.pi / 2)
                if batch >= window - n_averaged:
                    center += state.beta[self._slot] / n_averaged
                    gradient += state.gradient[self._slot] / n_averaged
                    variance += compute_bernoulli_variance(self.odds) / n_averaged
                yield draws
            information = compute_information(self._model.data, variance)
            self._approximation = build_approximation(self._model, center, gradient, information)

    def iter_draws(self, iterations: int) -> Iterator[Floats]:
        data = self._model.data
        cost = len(data.trials) + len(data.row_indicators) + len(data.means) ** 2
        batch_size = max(_MAX_BATCH_COST // cost, 1)
        for start in range(0, iterations, batch_size):
            yield self._run_batch(min(batch_size, iterations - start))[0]

    def _run_batch(self, iterations: int) -> tuple[Floats, float]:
        draws = np.empty((iterations, len(self._model.shrunk) + 2))
        arguments = self._model, self._approximation, self._state, self._step_size
        return draws, run_iterations(*arguments, draws, self._rng)


def _initialize_state(
    model: ShrinkageModel, approximation: GaussianApproximation, rng: np.random.Generator
) -> ChainState:
    """Start near the approximation's centre, with scales that are overdispersed between chains."""
    data, width = model.data, len(model.shrunk)
    tau = 0.05 * math.exp(rng.standard_normal())
    slab_precision = math.exp(rng.standard_normal()) if model.family == HORSESHOE else 0.0
    noise = rng.standard_normal(width) / np.sqrt(approximation.information.diagonal() + 25)
    beta = approximation.center + 0.5 * noise
    variance = np.where(model.shrunk, beta**2 + tau**2, model.unshrunk_variance)
    max_hmc_size = min(width, len(data.patterns) + MAX_HMC_INDICATORS)
    odds, gradient = np.empty((2, len(data.trials))), np.empty((2, width))
    buffer = allocate_buffer(data)
    return ChainState(
        beta=np.array([beta, beta]),
        variance=np.array([variance, variance]),
        scales=np.array([[tau, slab_precision]] * 2),
        odds=odds,
        gradient=gradient,
        log_likelihood=np.full(2, compute_log_likelihood(data, beta, odds[0], gradient[0], buffer)),
        scalars=np.zeros(2),
        buffer=buffer,
        vectors=np.empty((3, width)),
        cholesky=np.empty((max_hmc_size, max_hmc_size)),
        selected=np.empty(width, np.int64),
    )
