"""The data that a process needs to search, or to permute, any of a set of events."""

from dataclasses import dataclass, field, replace

from noxsift.analyses.cocktails.index.baseline import fit_baseline
from noxsift.analyses.cocktails.index.population import ExposureData, build_population
from noxsift.analyses.cocktails.inference.permutation import (
    PermutationRunner,
    make_permutation_runner,
)
from noxsift.analyses.cocktails.inference.sequential_test import PermutationTest
from noxsift.analyses.cocktails.search.exact import (
    SIGNIFICANT_EFFORT_FACTOR,
    CocktailSearch,
    build_search,
)
from noxsift.analyses.cocktails.settings import CocktailSettings
from noxsift.core.arrays import Ints


@dataclass(eq=False)
class SearchJob:
    """Each worker receives the job once. Tasks then refer to events by index."""

    exposure: ExposureData
    settings: CocktailSettings
    events: list[str]
    case_indptr: Ints
    case_positions: Ints
    """CSR rows: the ascending positions of each event's cases."""
    _cached_runner: tuple[object, PermutationRunner] | None = field(default=None, init=False)

    def build_search(self, event_index: int) -> CocktailSearch:
        start, stop = self.case_indptr[event_index : event_index + 2]
        cases = self.case_positions[start:stop].astype(int)
        population = build_population(self.exposure, self.events[event_index], cases)
        return build_search(population, self.settings)

    def get_permutation_runner(self, test: PermutationTest) -> PermutationRunner:
        """Return the runner of `test`. The latest is cached, because a test has many batches."""
        key, cached = (test.event_index, test.finding_index), self._cached_runner
        if not cached or cached[0] != key:
            search = self.build_search(test.event_index)
            if self.settings.permutations is None and not test.fits_tail:
                # An adaptive count could not afford enough permutations at a higher work limit.
                search.effort /= SIGNIFICANT_EFFORT_FACTOR
            baseline = fit_baseline(search.population, test.predictors)
            seed = (self.settings.seed, test.finding_index)
            runner = make_permutation_runner(search, baseline, seed)
            self._cached_runner = cached = key, runner
        return cached[1]

    def copy_for_worker(self) -> SearchJob:
        """Return a copy that computes on one thread and opens no file."""
        # The copy's tree has no aliases, so `with_` must hold ids.
        tree = self.exposure.tree
        fixed = tuple(tree.ids[tree.require_node(name)] for name in self.settings.with_)
        settings = replace(self.settings, with_=fixed, threads=1, known=None, checkpoint=None)
        return replace(self, exposure=self.exposure.copy_for_worker(), settings=settings)
