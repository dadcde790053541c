"""The sequential test of findings against null maxima, and the rules that stop it."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

from noxsift.analyses.cocktails.columns import PValueMethod
from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.inference import tail_fit
from noxsift.analyses.cocktails.inference.permutation import SIGNIFICANCE_LEVEL, PermutationRequest
from noxsift.analyses.cocktails.inference.tail_fit import NullBatch, PValueEstimate

_DEFAULT_PERMUTATIONS = 999
_SCAN_PERMUTATIONS = 128
"""A scan's threshold is unknown until every event has a first p-value, so that one is coarse."""
_MIN_FITTED_SCORE = 3.0
_ADAPTIVE_BUDGETS, _PLAIN_BUDGETS = 1 / 3, 20
"""The work limit of a test, as a multiple of the limit of one search."""
_MIN_EXCEEDANCES_TO_STOP = 6
_PRECISION_WORK_DIVISOR = 8
"""Precision that decides nothing gets this fraction of the work limit."""
# The scores of a permutation and of a finding are summed in different orders.
_TIE_TOLERANCE = 1e-7


class _Minimums(NamedTuple):
    """A test may exceed its work limit by `work_factor` in order to reach `permutations`."""

    batch_size: int
    permutations: int
    work_factor: float


_FIT_MINIMUMS = _Minimums(4, 16, 10)
# A count needs 19 permutations to reach 0.05.
_COUNT_MINIMUMS = _Minimums(2, 24, 30)
_PLAIN_MINIMUMS = _Minimums(8, 24, math.inf)


@dataclass(frozen=True)
class PermutationTest:
    """Findings that share null maxima: what any process needs to continue their test."""

    event_index: int
    finding_index: int
    """That of the first finding. It seeds the permutations."""
    predictors: tuple[Cocktail, ...]
    """The cocktails in the first finding's baseline."""
    bonferroni_factor: float
    fits_tail: bool
    scores: Sequence[float] = ()
    """The penalised score of each finding."""
    is_part_of_stronger: Sequence[bool] = ()
    """Whether each finding is part of a stronger one that is listed after it."""
    batches: tuple[NullBatch, ...] = ()
    work: int = 0

    @property
    def permutations(self) -> int:
        return sum(batch.size for batch in self.batches)

    @property
    def thresholds(self) -> list[float]:
        """The lowest maxima that count as reaching `scores`."""
        return [score - _TIE_TOLERANCE * max(abs(score), 1) for score in self.scores]

    @cached_property
    def estimates(self) -> list[PValueEstimate]:
        """The p-value of each finding, which is never above its Bonferroni bound."""
        if self.fits_tail:
            estimates = tail_fit.estimate_p_values(self.batches, self.thresholds)
        else:
            estimates = [tail_fit.count_exceedances(self.batches, t) for t in self.thresholds]
        for i, (estimate, score) in enumerate(zip(estimates, self.scores, strict=True)):
            bound = min(self.bonferroni_factor * math.exp(-max(score, 0)), 1.0)
            estimates[i] = estimate._replace(upper=min(estimate.upper, bound))
            if bound < estimate.value or not estimate.permutations:
                lower, method = min(estimate.lower, bound), PValueMethod.BONFERRONI
                estimates[i] = estimates[i]._replace(value=bound, lower=lower, method=method)
        return estimates

    def add_findings(self, scores: Sequence[float], is_part: Sequence[bool]) -> PermutationTest:
        is_part = (*self.is_part_of_stronger, *is_part)
        return replace(self, scores=(*self.scores, *scores), is_part_of_stronger=is_part)

    def add_batch(self, batch: NullBatch, work: int) -> PermutationTest:
        return replace(self, batches=(*self.batches, batch), work=self.work + work)

    def select_findings(self, indices: Container[int]) -> PermutationTest:
        """Keep the findings whose index among the event's is in `indices`."""
        mask = [self.finding_index + i in indices for i in range(len(self.scores))]
        scores, is_part = compress(self.scores, mask), compress(self.is_part_of_stronger, mask)
        return replace(self, scores=tuple(scores), is_part_of_stronger=tuple(is_part))


@dataclass(frozen=True)
class StoppingRule:
    """When a test stops. The rule counts work instead of time, so it is deterministic."""

    is_adaptive: bool
    """Whether to stop as soon as each p-value is known to be on one side of `levels`."""
    max_permutations: int
    max_work: float
    sufficient_bound: float
    """A finding whose Bonferroni bound is at most this needs no permutation."""
    levels: tuple[float, float] = (SIGNIFICANCE_LEVEL, SIGNIFICANCE_LEVEL)
    """The lowest and highest threshold with which a p-value may be compared."""

    def get_next_request(self, test: PermutationTest) -> PermutationRequest | None:
        """Return the next permutations, or None if the test has stopped."""
        start, limit = test.permutations, self.get_limit(test)
        thresholds = [] if self.is_over_budget(test) else self._list_undecided(test)
        if test.fits_tail and not thresholds:
            limit = self._count_affordable(test, 1 / _PRECISION_WORK_DIVISOR)
            thresholds = self._list_imprecise(test)
        if not thresholds or start >= limit:
            return None
        size = max(min(start, limit - start), self._get_minimums(test).batch_size)
        indices = range(start, min(start + size, self.max_permutations))
        if not test.fits_tail:
            return PermutationRequest(indices, min(thresholds), max(thresholds))
        # Maxima below the fitted tail are censored anyway, and are the slowest to find.
        tail_start = max(tail_fit.get_tail_start(test.batches), _MIN_FITTED_SCORE)
        return PermutationRequest(indices, min(tail_start, *thresholds))

    def get_limit(self, test: PermutationTest) -> int:
        """Return the total permutations that `test` may have, at their mean work so far."""
        minimums = self._get_minimums(test)
        guaranteed = min(minimums.permutations, self._count_affordable(test, minimums.work_factor))
        return max(guaranteed, self._count_affordable(test, 1))

    def is_over_budget(self, test: PermutationTest) -> bool:
        """Return whether the work limit stops `test` before all its findings are decided."""
        limit = self.get_limit(test)
        if limit == self.max_permutations or not self._list_undecided(test):
            return False
        is_count = self.is_adaptive and not test.fits_tail
        is_futile = is_count and 1 + test.estimates[0].exceedances > self.levels[1] * (1 + limit)
        return is_futile or test.permutations >= limit

    def _get_minimums(self, test: PermutationTest) -> _Minimums:
        if not self.is_adaptive:
            return _PLAIN_MINIMUMS
        return _FIT_MINIMUMS if test.fits_tail else _COUNT_MINIMUMS

    def _count_affordable(self, test: PermutationTest, work_factor: float) -> int:
        if not test.work:
            return self.max_permutations
        count = work_factor * self.max_work * test.permutations / test.work
        return int(min(count, self.max_permutations))

    def _list_undecided(self, test: PermutationTest) -> list[float]:
        """Return the thresholds of the findings whose p-value may be on either side of a level."""
        lowest, highest = self.levels

        def is_undecided(p: PValueEstimate) -> bool:
            if self.is_adaptive and test.batches:
                return p.lower <= highest and p.upper > lowest
            count, minimum = p.exceedances, _MIN_EXCEEDANCES_TO_STOP
            is_far_above = count >= minimum and count > 5 * highest * p.permutations
            cannot_reach_level = 1 + count > highest * (1 + self.max_permutations) > minimum
            return not (self._is_bounded(p) or is_far_above or cannot_reach_level)

        return list(compress(test.thresholds, map(is_undecided, test.estimates)))

    def _list_imprecise(self, test: PermutationTest) -> list[float]:
        """Return the thresholds of the findings whose p-value is worth refining at a low cost."""
        is_coarse = test.permutations < _FIT_MINIMUMS.permutations
        is_imprecise = (
            p.upper > self.sufficient_bound and (is_coarse or p.lower <= self.levels[1])
            for p in test.estimates
        )
        return list(compress(test.thresholds, is_imprecise))

    def _is_bounded(self, p: PValueEstimate) -> bool:
        return p.method == PValueMethod.BONFERRONI and p.value <= self.sufficient_bound


def build_stopping_rule(
    search_budget: int, permutations: int | None, *, is_scan: bool = False
) -> StoppingRule:
    """`permutations` is the user's option, and None selects the adaptive rule."""
    if permutations is None:
        count = _SCAN_PERMUTATIONS if is_scan else _DEFAULT_PERMUTATIONS
        max_work = _ADAPTIVE_BUDGETS * search_budget
        return StoppingRule(True, count, max_work, 1 / (1 + _DEFAULT_PERMUTATIONS))
    return StoppingRule(False, permutations, _PLAIN_BUDGETS * search_budget, 1 / (1 + permutations))
