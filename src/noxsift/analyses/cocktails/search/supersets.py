"""Completes a search that reached its work limit, by searching around the parts that it can see.

A limited search omits large cocktails with few cases, and may find a part in place of such a
whole. Only the part's cases can be exposed to the whole, so its supersets are cheap to search.
"""

from collections.abc import Iterable
from dataclasses import replace

from noxsift.analyses.cocktails.index.inverted_index import Cocktail
from noxsift.analyses.cocktails.index.weights import ReportWeights
from noxsift.analyses.cocktails.search.exact import CocktailSearch, SearchHit

_SEED_COUNT = 8


def find_best_extension(
    search: CocktailSearch, weights: ReportWeights, parts: Iterable[Cocktail], min_score: float
) -> list[SearchHit]:
    """Return the best cocktail that a local search reaches, if it has `min_score`.

    The search covers the supersets of `parts` and of the best cocktails of up to two free members.
    From each improvement it also replaces one member at a time. It has at least the default effort.
    """
    search = replace(search, effort=max(search.effort, 1.0))
    seed_size = min(len(search.fixed) + 2, search.max_size)
    seed_search = replace(search, max_size=seed_size, penalty=0.0, raised_min_cases={})
    seeds = [hit.cocktail for hit in seed_search.find_best(weights, 0.0, _SEED_COUNT)]
    pending = [(part, search.max_size) for part in [*seeds, *parts]]
    best: list[SearchHit] = []
    visited = set()
    while pending:
        fixed, max_size = key = pending.pop()
        if key in visited:
            continue
        visited.add(key)
        node_mask = search.node_mask & ~search.population.tree.build_overlap_mask(fixed)
        local = replace(
            search, node_mask=node_mask, max_size=max_size, fixed=fixed, raised_min_cases={}
        )
        hits = local.find_best(weights, best[0].penalized_score if best else min_score)
        if hits and search.sort_hits(best + hits)[0] is hits[0]:
            best, cocktail = hits, hits[0].cocktail
            pending.append((cocktail, search.max_size))
            pending += [
                (tuple(node for node in cocktail if node != member), len(cocktail))
                for member in cocktail
                if member not in search.fixed and len(cocktail) > 1
            ]
    return best
