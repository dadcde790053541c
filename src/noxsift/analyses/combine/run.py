"""Combines tables of estimates into one estimate for each pair."""

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeIs

import numpy as np
import polars as pl

from noxsift.analyses.combine import methods, tables
from noxsift.analyses.combine.controls import find_negative_controls
from noxsift.analyses.combine.grid import EstimateGrid, build_grid, list_sources
from noxsift.analyses.combine.log_scale import check_log_scale
from noxsift.analyses.combine.messages import (
    describe_calibration,
    describe_inputs,
    describe_uncalibrated_fit,
)
from noxsift.analyses.combine.names import find_unaligned_names, read_mapping
from noxsift.analyses.combine.reading import (
    EstimateSource,
    EstimateTable,
    get_file_stem,
    read_estimates,
)
from noxsift.analyses.combine.settings import CombineSettings
from noxsift.analyses.combine.systematic import SourceErrorModels, fit_error_models
from noxsift.core.arrays import Ints
from noxsift.core.columns import index_columns
from noxsift.core.errors import InputError
from noxsift.core.messages import make_detail, make_info, make_warning
from noxsift.core.parallel import map_threads
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.io.reader import TableSource

MAX_DETAILED_PAIRS = 100_000
"""The table `estimates` covers this many of the first pairs."""

type EstimateSources = Sequence[EstimateSource] | Mapping[str, EstimateSource]


def combine_estimates(
    inputs: EstimateSources,
    controls: TableSource | None,
    mapping: TableSource | None,
    settings: CombineSettings,
) -> ResultData:
    """Read `inputs`, align their names by `mapping`, calibrate on `controls`, and combine."""
    input_tables = _read_inputs(inputs, settings)
    rules = read_mapping(mapping, list_sources(input_tables), settings.encoding)
    grid = build_grid(input_tables, rules, settings.threads)
    messages = [message for table in input_tables for message in table.messages]
    for input_table in () if settings.trust_logs else input_tables:
        messages += check_log_scale(input_table, grid)
    errors = SourceErrorModels.create_error_free(len(grid.sources))
    control_indices = errors.control_indices
    if settings.method == "calibrated":
        if controls is not None:
            control_indices, notes = find_negative_controls(controls, grid, rules, settings)
            messages += notes
        errors = fit_error_models(grid, control_indices)
    elif controls is not None:
        text = t"[[controls]] is unused, because the {settings.method} method does not calibrate."
        messages.append(make_warning("controls_unused", text, shareable=True))
    combined = _apply_method(grid, errors, settings)
    order = _select_pairs(grid, combined, control_indices, settings)
    table = tables.build_pair_table(grid, combined, errors, order)
    control_table = tables.build_control_table(grid, combined, errors)
    source_table = tables.build_source_table(grid, combined, errors, control_table)
    unaligned = pl.concat(
        find_unaligned_names(names, grid.sources) for names in (grid.drugs, grid.events)
    )
    skipped_rows = pl.concat(input_table.skipped_rows for input_table in input_tables)
    optional_tables = {"controls": control_table, "unaligned": unaligned, "left_out": skipped_rows}
    detailed_pairs = order[:MAX_DETAILED_PAIRS]
    if len(order) > MAX_DETAILED_PAIRS:
        text = t"The table estimates covers the first {MAX_DETAILED_PAIRS:,} pairs."
        messages.append(make_detail("estimates_truncated", text, shareable=True))
    messages += describe_inputs(grid, skipped_rows, unaligned, rules)
    if settings.method == "calibrated":
        messages += describe_calibration(source_table)
    else:
        messages += describe_uncalibrated_fit(settings.method, combined)
    if pair_count := table["disagree"].sum():
        text = (
            t"The sources are heterogeneous for {pair_count:count pair}: see the column disagree."
        )
        messages.append(make_info("heterogeneous_pairs", text, shareable=True))
    min_counts = tables.bound_event_counts(grid, np.union1d(detailed_pairs, control_indices))
    return ResultData(
        f"Combined evidence of {_format_sources(grid.sources)}",
        table,
        tables={
            "sources": source_table,
            "estimates": tables.build_estimate_table(grid, combined, errors, detailed_pairs),
            **{name: rows for name, rows in optional_tables.items() if rows.height},
        },
        settings={"data": [item.table.name for item in input_tables], **settings.to_dict()},
        diagnostics=combined.diagnostics,
        messages=messages,
        columns=tables.COMBINE_COLUMNS
        | index_columns(*tables.declare_weight_columns(grid.sources)),
        analysis=AnalysisKind.COMBINE,
        details={"min_counts": min_counts},
    )


def _read_inputs(inputs: EstimateSources, settings: CombineSettings) -> list[EstimateTable]:
    if not len(inputs):
        text = t"Name at least one table of estimates."
        raise InputError("no_estimates", text, parameter="estimates")
    if isinstance(inputs, Mapping):
        return [
            read_estimates(data, str(name), settings, override_source=True)
            for name, data in inputs.items()
        ]
    paths = {data: Path(data).expanduser().resolve() for data in filter(_is_path, inputs)}
    stem_counts = Counter(get_file_stem(path).lower() for path in set(paths.values()))

    def read_input(index: int) -> EstimateTable:
        data, name = inputs[index], f"source {index + 1}"
        if _is_path(data):
            stem = get_file_stem(paths[data])
            is_ambiguous = stem_counts[stem.lower()] > 1
            name = (
                f"{paths[data].parent.name}/{stem}" if is_ambiguous else get_file_stem(Path(data))
            )
        return read_estimates(data, name, settings, override_source=False)

    return map_threads(read_input, range(len(inputs)), settings.threads)


def _is_path(data: object) -> TypeIs[str | PathLike[str]]:
    return isinstance(data, str | PathLike)


def _apply_method(
    grid: EstimateGrid, errors: SourceErrorModels, settings: CombineSettings
) -> methods.CombinedEstimates:
    match settings.method:
        case "calibrated":
            return methods.combine_calibrated(grid, errors, settings.threads)
        case "pooled":
            return methods.combine_by_inverse_variance(grid, grid.variances, settings.threads)
        case "weighted":
            return methods.combine_by_inverse_variance(grid, grid.mean_variances, settings.threads)
        case "rank":
            return methods.combine_by_rank(grid, settings.threads)


def _select_pairs(
    grid: EstimateGrid,
    combined: methods.CombinedEstimates,
    control_indices: Ints,
    settings: CombineSettings,
) -> Ints:
    """Return the indices of the requested pairs in descending order, negative controls last."""
    scores = (combined.mean if combined.mean_rank is None else combined.mean_rank).copy()
    scores[control_indices] -= np.ptp(scores) + 1
    order = pl.Series(-scores).arg_sort().to_numpy().astype(np.intp)
    filters = (grid.drugs, settings.drug), (grid.events, settings.event)
    for axis, (names, requested_names) in enumerate(filters):
        if requested_names:
            codes = grid.decode_pairs(order)[axis]
            order = order[np.isin(codes, names.require_codes(requested_names))]
    return order


def _format_sources(sources: Sequence[str]) -> str:
    if len(sources) > 3:
        return f"{len(sources):,} sources"
    return " and ".join(filter(None, [", ".join(sources[:-1]), sources[-1]]))
