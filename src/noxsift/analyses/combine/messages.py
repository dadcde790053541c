"""The messages about the inputs and the fit of `combine`."""

from collections.abc import Iterator
from itertools import compress

import polars as pl

from noxsift.analyses.combine.grid import EstimateGrid
from noxsift.analyses.combine.methods import MIN_PAIRS_FOR_PRIOR, CombinedEstimates
from noxsift.analyses.combine.systematic import (
    BASIS_CONTROLS,
    BASIS_FEW_PAIRS,
    BASIS_NONE,
    BASIS_OTHER_SOURCES,
)
from noxsift.core.messages import Message, make_detail, make_info, make_warning

_MIN_ADVISED_CONTROLS = 20
_MAX_LISTED_SOURCES = 6


def describe_inputs(
    grid: EstimateGrid, skipped_rows: pl.DataFrame, unaligned: pl.DataFrame, rules: pl.DataFrame
) -> Iterator[Message]:
    if sources := list(compress(grid.sources, grid.uses_counts)):
        text = t"Used the observed and expected cases of {sources:list}, to avoid shrinking twice."
        yield make_detail("counts_used", text, shareable=True)
    skipped_counts = skipped_rows.group_by("source", maintain_order=True).len()
    for source, row_count in skipped_counts.head(_MAX_LISTED_SOURCES).rows():
        text = t"Skipped {row_count:count estimate} of {source} without a standard error."
        yield make_info("estimates_skipped", text, shareable=True)
    elevated_rows = skipped_rows.filter(pl.col("lower") > 1).select("drug", "event").rows()
    if pairs := [f"{drug} with {event}" for drug, event in elevated_rows]:
        text = t"Review these skipped estimates, whose intervals lie above 1: {pairs:list}."
        yield make_warning("skipped_estimates_elevated", text)
    for kind, names in unaligned.group_by("kind", maintain_order=True).agg("name").rows():
        yield make_warning(
            "unaligned_names",
            t"Some names occur in only one source: {names:list 4}. The table unaligned lists them, "
            t"and [[mapping]] aligns them.",
            kind=kind,
        )
    if len(grid.sources) > 1 and not (grid.has_estimate.sum(axis=0) > 1).any():
        text = t"No pair occurs in more than one source, so nothing was combined."
        yield make_warning("no_shared_pairs", text)
    applied = pl.concat([grid.drugs.spellings["rule"], grid.events.spellings["rule"]]).drop_nulls()
    if names := rules.filter(~pl.col("rule").is_in(applied.implode()))["from"].to_list():
        text = t"The mapping has names that no source has: {names:list 4}."
        yield make_info("unused_mapping_rules", text)


def describe_calibration(source_table: pl.DataFrame) -> Iterator[Message]:
    def list_sources(basis: str) -> list[str]:
        return source_table.filter(learnt_from=basis)["source"].to_list()

    if list_sources(BASIS_CONTROLS):
        rows = source_table.filter(learnt_from=BASIS_CONTROLS).head(_MAX_LISTED_SOURCES)
        columns = "source", "controls", "significant_before", "significant_after", "bias"
        for source, controls, before, after, bias in rows.select(columns).rows():
            has_few = controls < _MIN_ADVISED_CONTROLS
            caveat = t" With so few controls, its intervals are wide." if has_few else t""
            yield make_info(
                "calibrated_on_controls",
                t"{source}: {before:,} of {controls:,} negative controls were significant before "
                t"calibration, and {after:,} after. Its bias is a factor of {bias:.2f}.{caveat}",
                shareable=True,
            )
        text = t"The negative controls are listed last, unshrunk. Evaluate on other controls."
        yield make_detail("controls_listed_last", text)
    if sources := list_sources(BASIS_OTHER_SOURCES):
        yield make_info(
            "calibrated_on_sources",
            t"Calibrated {sources:list} on the differences between sources. Only negative "
            t"[[controls]] can reveal a bias that all sources share.",
            shareable=True,
        )
    if sources := list_sources(BASIS_FEW_PAIRS):
        yield make_warning(
            "few_shared_pairs",
            t"Too few pairs are shared to estimate the bias of {sources:list}, so each got the "
            t"same added variance and no correction. Add pairs, or give [[controls]].",
            shareable=True,
        )
    if sources := list_sources(BASIS_NONE):
        text = t"Not calibrated, for lack of [[controls]] or shared pairs: {sources:list}."
        yield make_warning("not_calibrated", text, shareable=True)


def describe_uncalibrated_fit(method: str, combined: CombinedEstimates) -> Iterator[Message]:
    if method == "rank":
        text = t"Ranks have no interval. combined is the estimate at the pair's mean percentile."
        yield make_info("rank_method", text)
        return
    text = t"The {method} method uses the standard errors as given, and corrects no bias."
    yield make_info("bias_not_corrected", text, shareable=True)
    if len(combined.mean) < MIN_PAIRS_FOR_PRIOR:
        yield make_info("no_prior", t"There are too few pairs to fit a prior, so none was shrunk.")
    elif combined.diagnostics["tau_at_zero"]:
        text = t"The pairs differ no more than by chance, so all shrink to their common mean."
        yield make_warning("degenerate_prior", text)
