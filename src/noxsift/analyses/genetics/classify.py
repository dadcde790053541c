"""Classifies the associations of an atlas by consensus clustering and by a rule cascade."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from noxsift.analyses.genetics import cluster_labels, diagnostics
from noxsift.analyses.genetics.atlas import Atlas, parse_column_overrides, read_atlas
from noxsift.analyses.genetics.cascade import apply_cascade
from noxsift.analyses.genetics.clustering import Clustering, cluster_loci
from noxsift.analyses.genetics.columns import (
    ATLAS_COLUMNS,
    CATEGORIES,
    CLASSIFICATION_COLUMNS,
    ID_COLUMNS,
    METHOD_LABELS,
    MIN_CLUSTER_SIZE,
    UNLABELLED,
    list_atlas_columns,
    rename_collisions,
)
from noxsift.analyses.genetics.features import FeatureMatrix, compute_features
from noxsift.analyses.genetics.loci import assign_lead_variants, collapse_loci
from noxsift.analyses.genetics.reference_labels import add_reference_labels
from noxsift.analyses.genetics.settings import ClassifySettings
from noxsift.analyses.genetics.workbook import SourceWorkbook, open_atlas_table
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_detail, make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.io.reader import TableSource

MAX_LOCI = 20_000
_MIN_FEATURES = 3


def classify_atlas(
    source: TableSource, anchors: TableSource, gold: TableSource | None, settings: ClassifySettings
) -> tuple[ResultData, SourceWorkbook | pl.DataFrame]:
    """Return the result, and the input, which an output workbook repeats with the classes."""
    overrides = parse_column_overrides(settings.column)
    table, workbook = open_atlas_table(source, overrides, settings)
    atlas = read_atlas(table, overrides)
    variants = assign_lead_variants(atlas.values.drop_nulls("adr_log10p"), settings.window)
    loci = collapse_loci(variants)
    _validate_locus_count(loci.height, settings.min_clusters, table.name)
    loci, messages = add_reference_labels(loci, "anchor", anchors, settings.encoding)
    if gold is not None:
        loci, gold_messages = add_reference_labels(loci, "gold", gold, settings.encoding)
        messages += gold_messages
    features = compute_features(loci, paper=settings.paper)
    if (feature_count := len(features.names)) < _MIN_FEATURES:
        raise InputError(
            "too_few_features",
            t"{table.name} gives only {feature_count:count non-constant feature}, too few to "
            t"cluster. Name its columns with [[column=NAME=HEADER]]: {table.columns:list 20}.",
        )

    votes = cluster_labels.AnchorVotes.from_loci(loci, features.compute_evidence_scores())
    clusterings = {}
    with track_progress("Clustering", len(METHOD_LABELS) + 1) as advance:
        for method in METHOD_LABELS:
            clusterings[method] = cluster_loci(method, features.values, settings)
            advance()
        sensitivity = diagnostics.measure_feature_sensitivity(
            features, clusterings, votes, settings
        )
    categories, clusters = _assign_categories(clusterings, votes, settings)
    parts = [categories, apply_cascade(loci, settings), _describe_loci(loci, features)]
    classes = pl.concat(parts, how="horizontal").select(*CLASSIFICATION_COLUMNS)

    tables = {
        "clusters": clusters,
        "choice": _tabulate_model_selection(clusterings),
        "profiles": diagnostics.compute_profiles(features, classes),
        "agreement": diagnostics.compare_classifiers(classes),
        "against_cascade": diagnostics.tabulate_against_cascade(classes),
    }
    if gold is not None:
        tables["gold"] = diagnostics.score_against_gold(classes, loci["gold"])
    tables |= {
        "leave_one_out": sensitivity,
        "features": loci.select(ID_COLUMNS).hstack(features.raw),
        "feature_list": features.summarize_features(),
        "variants": _tabulate_variants(atlas, variants, loci, classes),
    }
    if atlas.unaligned.height:
        tables["unaligned"] = atlas.unaligned
    messages = [*atlas.messages, *_describe_input(atlas, variants, loci, features), *messages]
    added_columns = tables["variants"].drop(ID_COLUMNS).columns
    if renames := rename_collisions(atlas.source_rows.columns, added_columns):
        old_names, new_names = list(renames), list(renames.values())
        text = t"Your columns {old_names:list 3} are kept as {new_names:list 3}."
        messages.append(make_info("source_columns_renamed", text))
    source_rows = atlas.source_rows.rename(renames)
    # A chromosome or an allele that is passed through may have been converted to a number.
    retyped = {*list_atlas_columns("text")} - {*source_rows.select(pl.col(pl.String)).columns}
    atlas_columns = {name: column for name, column in ATLAS_COLUMNS.items() if name not in retyped}
    map_variance = np.var(classes.select("map_x", "map_y").to_numpy(), axis=0).sum()
    result = ResultData(
        "Classes of gene-drug-reaction associations",
        source_rows[loci["row"]].hstack(classes),
        tables,
        settings.to_dict(),
        diagnostics={
            "rows": atlas.values.height,
            "loci": loci.height,
            "features_used": feature_count,
            "rarity_removed_by": features.frequency_covariate,
            "missing_values": classes["missing_features"].sum(),
            **{f"{method}_clusters": fit.cluster_count for method, fit in clusterings.items()},
            "map_variance": float(map_variance / features.values.var(axis=0).sum()),
        },
        messages=[*messages, *_describe_classes(classes, clusters, settings)],
        columns=atlas_columns | CLASSIFICATION_COLUMNS | diagnostics.DIAGNOSTIC_COLUMNS,
        analysis=AnalysisKind.GENETICS_CLASSES,
        # The report shows classes of loci, and no count of patients.
        private=False,
    )
    return result, workbook or source_rows


def _validate_locus_count(locus_count: int, min_clusters: int, source: str) -> None:
    if locus_count < (min_count := MIN_CLUSTER_SIZE * min_clusters):
        raise InputError(
            "too_few_loci",
            t"{source} has {locus_count:count locus|loci} with a p-value in the drug-reaction arm, "
            t"and {min_clusters} clusters need at least {min_count}. Add associations, for example "
            t"by building the atlas with a larger [[variant_p]].",
            parameter="atlas",
        )
    if locus_count > MAX_LOCI:
        text = t"{source} has {locus_count:,} loci. Keep the {MAX_LOCI:,} most significant."
        raise InputError("too_many_loci", text, parameter="atlas")


def _assign_categories(
    clusterings: Mapping[str, Clustering],
    votes: cluster_labels.AnchorVotes,
    settings: ClassifySettings,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the categories and memberships of each locus, and the table of labelled clusters."""
    names, columns, by_method, tables = np.array(CATEGORIES), {}, {}, []
    for method, clustering in clusterings.items():
        clusters = cluster_labels.label_clusters(clustering.assignments, votes)
        indices = cluster_labels.index_categories(clusters, clustering.cluster_count)
        by_method[method] = cluster_labels.sum_by_category(clustering.memberships, indices)
        columns[f"{method}_category"] = names[by_method[method].argmax(axis=1)]
        columns[f"{method}_cluster"] = clustering.assignments
        tables.append(clusters.select(pl.lit(method).alias("method"), pl.all()))
    primary = [by_method[method] for method in dict.fromkeys(settings.primary)]
    memberships, indices = cluster_labels.combine_methods(primary)
    stability = memberships.max(axis=1)
    columns |= {"category": names[indices], "stability": stability}
    columns["borderline"] = stability < settings.min_stability
    columns |= zip((f"membership_{name}" for name in CATEGORIES), memberships.T, strict=True)
    return pl.DataFrame(columns), pl.concat(tables)


def _describe_loci(loci: pl.DataFrame, features: FeatureMatrix) -> pl.DataFrame:
    components = np.linalg.svd(features.values, full_matrices=False).Vh[:2]
    # The sign of a principal component is arbitrary, so its largest loading is made positive.
    components *= np.sign(components[[0, 1], np.abs(components).argmax(axis=1)])[:, None]
    map_x, map_y = components @ features.values.T
    missing_counts = features.raw.select(pl.sum_horizontal(pl.col(features.names).is_null()))
    return loci.select("anchor", "locus_variants", "locus_genes").with_columns(
        missing_features=missing_counts.to_series(), map_x=map_x, map_y=map_y
    )


def _tabulate_model_selection(clusterings: Mapping[str, Clustering]) -> pl.DataFrame:
    rows = [
        (method, clustering.criterion, count, score, count == clustering.cluster_count)
        for method, clustering in clusterings.items()
        for count, score in (clustering.scores.items() or [(clustering.cluster_count, None)])
    ]
    return pl.DataFrame(rows, ["method", "criterion", "clusters", "score", "chosen"], orient="row")


def _tabulate_variants(
    atlas: Atlas, variants: pl.DataFrame, loci: pl.DataFrame, classes: pl.DataFrame
) -> pl.DataFrame:
    """Return every input row, in order, with the lead variant and the classes of its locus."""
    leads = loci.select("lead", lead_variant="variant").hstack(classes)
    return (
        atlas.values.select("row", *ID_COLUMNS)
        .join(variants.select("row", "lead"), on="row", how="left", maintain_order="left")
        .with_columns(is_lead=pl.col("row").eq_missing(pl.col("lead")))
        .join(leads, on="lead", how="left", maintain_order="left")
        .drop("row", "lead")
    )


def _describe_input(
    atlas: Atlas, variants: pl.DataFrame, loci: pl.DataFrame, features: FeatureMatrix
) -> list[Message]:
    row_count, locus_count = variants.height, loci.height
    text = t"Collapsed {row_count:count row} into {locus_count:,} loci."
    messages = [make_info("loci_collapsed", text)]
    if untested_count := atlas.values.height - row_count:
        text = t"Skipped {untested_count:count row} with no drug-reaction p-value."
        messages.append(make_warning("rows_without_p_value", text))
    lacks_position = pl.any_horizontal(pl.col("chrom", "pos").is_null())
    if variant_count := loci.filter(lacks_position, kind="variant").height:
        text = t"Without chrom and pos, {variant_count:count variant} could not be collapsed."
        messages.append(make_warning("variants_without_position", text))
    summary, is_empty = features.summarize_features(), pl.col("missing") == locus_count
    if omitted := summary.filter(is_empty)["feature"].to_list():
        text = t"Features omitted for lack of columns (see [[column]]): {omitted:list 27}."
        messages.append(make_warning("features_without_columns", text))
    if omitted := summary.filter(~is_empty, ~pl.col("used"))["feature"].to_list():
        text = t"Features omitted because they are constant: {omitted:list 27}."
        messages.append(make_info("constant_features", text))
    incomplete = summary.filter("used", pl.col("missing") > 0).select("feature", "missing")
    if counts := ", ".join(f"{name} {count:,}" for name, count in incomplete.rows()):
        messages.append(make_detail("features_imputed", t"Missing values imputed: {counts}."))
    return messages


def _describe_classes(
    classes: pl.DataFrame, clusters: pl.DataFrame, settings: ClassifySettings
) -> list[Message]:
    messages = [
        make_warning(
            "anchor_label_missing",
            t"No anchor in the atlas is a known {label}, so no cluster can be {category}.",
        )
        for label, category in (("reaction", "predisposition"), ("indication", "indication"))
        if label not in classes["anchor"]
    ]
    is_primary = pl.col("method").is_in(settings.primary)
    unlabelled = clusters.filter(is_primary, pl.col("cluster") > 0, category=UNLABELLED)
    if names := [f"{METHOD_LABELS[method]} {number}" for method, number, *_ in unlabelled.rows()]:
        text = t"The anchors cannot label these clusters: {names:list 30}. Add anchors in them."
        messages.append(make_warning("unlabelled_clusters", text))
    sizes = {name: int((classes["category"] == name).sum()) for name in CATEGORIES}
    counts = ", ".join(
        f"{size:,} {name}" for name, size in sizes.items() if size or name != UNLABELLED
    )
    borderline_count, flagged_count = classes.select(pl.sum("borderline", "effect_flag")).row()
    text = t"{counts}. Borderline: {borderline_count:,}. Flagged as an effect: {flagged_count:,}."
    return [*messages, make_info("class_counts", text)]
