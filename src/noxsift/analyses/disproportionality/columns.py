"""The result columns of `screen` and `adjust`."""

from dataclasses import replace

import polars as pl

from noxsift.analyses.flags.columns import ANNOTATION_COLUMNS
from noxsift.core.columns import (
    DRUG,
    EVENT,
    N_CASES,
    N_EVENT,
    N_EXPOSED,
    N_TOTAL,
    Column,
    declare_interval,
    index_columns,
)

MIN_RELATED_COUNT = "min_related_count"
"""A temporary column for disclosure control: the smallest positive count of reports, outside the
row's own 2×2 table, that the row depends on."""
MIN_SUBGROUP_COUNT = "min_subgroup_count"
"""Likewise, the smallest count in any subgroup that `p_heterogeneity` depends on."""

_IC = declare_interval("ic", "IC", "Information component: log2((cases + ½) / (expected + ½)).")
_WHY_EMPTY = Column("why_empty", "text", "Why empty", "Why a measure in this row has no value.")
_SIGNAL_RULE = Column("signal_rule", "text", "Criterion", "The criterion that decided the row.")
_CRUDE_COLUMNS = (
    *declare_interval("ror_crude", "Crude ROR", "The ROR without strata."),
    Column("ic_crude_lower", "number", "Crude IC025", "IC025 without strata."),
    Column("eb05_crude", "number", "Crude EB05", "EB05 without strata."),
)

SCREEN_COLUMNS = index_columns(
    DRUG,
    EVENT,
    N_CASES,
    N_EXPOSED,
    N_EVENT,
    N_TOTAL,
    Column("expected", "number", "Expected", "Cases expected if drug and event were independent."),
    *declare_interval("prr", "PRR", "Proportional reporting ratio; Mantel-Haenszel if stratified."),
    *declare_interval("ror", "ROR", "Reporting odds ratio; Mantel-Haenszel if stratified."),
    Column("chi2", "number", "χ²", "Pearson's χ²; Cochran-Mantel-Haenszel if stratified."),
    Column("chi2_yates", "number", "χ² (Yates)", "χ² with Yates's continuity correction."),
    Column("p", "number", "p", "One-sided p-value of Fisher's exact test."),
    Column("q", "number", "q", "False discovery rate of p, over every drug with every event."),
    _IC[0],
    replace(_IC[1], label="IC025"),
    replace(_IC[2], label="IC975"),
    Column(
        "ebgm", "number", "EBGM", "Cases over expected cases, shrunk by empirical Bayes (MGPS)."
    ),
    Column("eb05", "number", "EB05", "EBGM: lower bound of the 90% credible interval."),
    Column("eb95", "number", "EB95", "EBGM: upper bound of the 90% credible interval."),
    Column("log_estimate", "number", "Log ratio", "Posterior mean of the log ratio."),
    Column("se", "number", "Standard error", "Posterior standard deviation of the log ratio."),
    Column("signal", "boolean", "Signal", "Whether the pair meets the signal criterion."),
    _WHY_EMPTY,
    Column("drug_name", "text", "Drug name", "The name of the drug or class."),
    _SIGNAL_RULE,
    *_CRUDE_COLUMNS,
    *ANNOTATION_COLUMNS.values(),
)
SUBGROUP_COLUMNS = index_columns(
    Column("subgroup", "text", "Subgroup", "The reports that the row counts."),
    Column(
        "p_heterogeneity",
        "number",
        "p (heterogeneity)",
        "P-value of the test that the pair's ROR is the same in all known subgroups.",
    ),
)
PERIOD_COLUMNS = index_columns(
    Column("period_start", "date", "Period start", "First day of the reports counted."),
    Column("period_end", "date", "Period end", "Last day of the reports counted."),
    Column("n_cases_all_periods", "count", "Cases, all periods", "Includes unlisted periods."),
    Column("expected_all_periods", "number", "Expected, all periods", "Sum over all periods."),
    Column("first_signal", "date", "First signal", "End of the first period with a signal."),
    Column("cases_then", "count", "Cases then", "Cases when the pair first was a signal."),
    Column("cases_now", "count", "Cases now", "Cases at the end of the last period."),
    Column("still_signal", "boolean", "Still a signal", "Whether it is one in the last period."),
)
INTERACTION_COLUMNS = index_columns(
    Column("omega", "number", "Ω", "log2 of the cases over those expected if the two risks add."),
    Column("omega_lower", "number", "Ω025", "Ω: lower 95% bound. Above 0 suggests interaction."),
    Column(
        "css",
        "number",
        "CSS",
        "Concomitant signal score: the pair's lower PRR bound over the larger of the two drugs' "
        "upper bounds. Above 1 suggests interaction.",
    ),
    Column(
        "prr_signal",
        "boolean",
        "PRR criterion",
        "Whether the pair's lower PRR bound exceeds each drug's lower bound.",
    ),
)
DRUG_PAIR_COLUMNS = index_columns(
    Column("cocktail", "text", "Drug pair", "The two drugs, joined by +."),
    EVENT,
    Column("members", "list", "Members", "The two drugs, as a list."),
    Column("drug", "text", "First drug", "The first drug."),
    Column("drug_2", "text", "Second drug", "The second drug."),
    replace(N_CASES, description="Reports with both drugs and the event."),
    replace(N_EXPOSED, description="Reports with both drugs."),
    N_EVENT,
    N_TOTAL,
    Column("expected", "number", "Expected", "Cases expected if pair and event were independent."),
    Column("expected_additive", "number", "Expected (additive)", "Cases expected if risks add."),
    *INTERACTION_COLUMNS.values(),
    Column("omega_upper", "number", "Ω975", "Ω: upper 95% bound."),
    Column("signal", "boolean", "Signal", "Whether the lower bound of Ω is above 0."),
    _WHY_EMPTY,
    Column("names", "list", "Names", "The names of the two drugs."),
    Column("omega_crude_lower", "number", "Crude Ω025", "Ω025 without strata."),
    *ANNOTATION_COLUMNS.values(),
)
ADJUST_COLUMNS = index_columns(
    *(SCREEN_COLUMNS[name] for name in ("drug", "event", "n_cases", "ebgm", "eb05")),
    Column("adjusted", "number", "Adjusted", "EBGM, adjusted for the other drugs in the reports."),
    Column("adjusted_05", "number", "Adjusted 5%", "Adjusted ratio: lower 90% credible bound."),
    Column("adjusted_95", "number", "Adjusted 95%", "Adjusted ratio: upper 90% credible bound."),
    SCREEN_COLUMNS["log_estimate"],
    SCREEN_COLUMNS["se"],
    Column("signal", "boolean", "Signal", "Whether the pair is a signal after adjustment."),
    Column("explained_by", "list", "Confounded by", "The co-reported drugs behind a lost signal."),
    Column(
        "status",
        "text",
        "Status",
        "kept: the signal persists after adjustment. cleared: it is confounded by co-medication. "
        "unmasked: it appears only after adjustment. inseparable: the reports cannot attribute it "
        "to this drug rather than another.",
    ),
    Column("inseparable_from", "list", "Inseparable from", "Drugs that fit the cases as well."),
    *(SCREEN_COLUMNS[name] for name in ("eb95", "n_exposed", "expected")),
    Column("n_assigned", "number", "Assigned cases", "The sum of the drug's MCEM probabilities."),
    Column(
        "expected_adjusted",
        "number",
        "Adjusted expected",
        "Regression: the cases expected from the other drugs and the strata. MCEM: the assigned "
        "cases expected if no drug had an effect.",
    ),
    Column("converged", "boolean", "Converged", "If the fit did not converge, ignore the row."),
    SCREEN_COLUMNS["drug_name"],
    _SIGNAL_RULE,
    *_CRUDE_COLUMNS,
    *ANNOTATION_COLUMNS.values(),
)


def select_first_reason(conditions: dict[str, pl.Expr]) -> pl.Expr:
    """Select the first key of `conditions` whose expression is true, or null."""
    dtype = pl.Enum(list(conditions))
    return pl.coalesce(pl.when(test).then(pl.lit(key, dtype)) for key, test in conditions.items())


_CASES, _EXPOSED, _EVENT, _TOTAL = map(pl.col, ("n_cases", "n_exposed", "n_event", "n_total"))
_ZERO_CELLS = {
    "every report has the drug": _EXPOSED == _TOTAL,
    "no report has both drug and event": _CASES == 0,
    "every report of the event has the drug": _CASES == _EVENT,
    "every report of the drug has the event": _CASES == _EXPOSED,
    "every other report has the event": _EVENT - _CASES == _TOTAL - _EXPOSED,
    "each stratum has a zero cell": pl.col("ror_lower").is_null() | pl.col("prr_lower").is_null(),
}
_NO_PRIOR = pl.col("ebgm").is_null()
WHY_EMPTY = select_first_reason(
    {f"no prior could be fitted, and {key}": _NO_PRIOR & test for key, test in _ZERO_CELLS.items()}
    | {"no prior could be fitted": _NO_PRIOR}
    | _ZERO_CELLS
)
