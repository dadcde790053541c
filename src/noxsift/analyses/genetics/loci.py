"""Distance-based clumping of variants into loci."""

from bisect import bisect_left, bisect_right

import polars as pl

from noxsift.analyses.genetics.columns import PAIR_KEYS, list_atlas_columns


def assign_lead_variants(values: pl.DataFrame, window: int) -> pl.DataFrame:
    """Sort the rows into a canonical order, and add `lead`, the `row` of each one's lead variant.

    Within a drug and code, the most significant unassigned variant becomes a lead, and absorbs the
    variants within `window` bases. A burden test, or a variant with no position, is its own locus.
    """
    tie_breakers = (pl.col(name).abs() for name in list_atlas_columns("integer", "number"))
    rows = values.sort(
        *PAIR_KEYS, -pl.col("adr_log10p"), "variant", *tie_breakers, "on_label", nulls_last=True
    )
    has_position = (pl.col("kind") == "variant") & pl.col("chrom").is_not_null()
    has_position &= pl.col("pos").is_not_null()
    sites = rows.select(
        *PAIR_KEYS,
        # Rows that have no position are merged only with duplicates of their id.
        region=pl.when(has_position).then("chrom").otherwise("id " + pl.col("variant")),
        pos=pl.when(has_position).then("pos").otherwise(0),
    )
    lead_positions: dict[tuple[str, ...], list[float]] = {}
    lead_ranks: dict[tuple[tuple[str, ...], float], int] = {}
    leads = []
    for rank, (drug, code, region, position) in enumerate(sites.iter_rows()):
        positions = lead_positions.setdefault(key := (drug, code, region), [])
        start = bisect_left(positions, position - window)
        nearby = positions[start : bisect_right(positions, position + window)]
        if not nearby:
            positions.insert(start, position)
            lead_ranks[key, position] = rank
        leads.append(min((lead_ranks[key, lead] for lead in nearby), default=rank))
    return rows.with_columns(lead=rows["row"].gather(leads))


def collapse_loci(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the lead variants, each with the number and the genes of the variants in its locus."""
    genes = pl.col("gene").drop_nulls().unique().sort().str.join("; ").replace("", None)
    loci = rows.group_by("lead").agg(locus_variants=pl.len(), locus_genes=genes)
    leads = rows.filter(pl.col("row") == pl.col("lead"))
    return leads.join(loci, on="lead", maintain_order="left")
