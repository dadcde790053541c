"""Builds the design matrix of a regression, and records each step in the attrition."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.sparse import csc_array, csr_array, hstack

from noxsift.analyses.regression.covariates import (
    EXCLUDED_DRUGS,
    Covariate,
    is_excluded_drug_count,
    read_covariates,
)
from noxsift.analyses.regression.drugs import (
    DrugPredictors,
    record_step,
    reduce_combination_products,
    select_drugs,
)
from noxsift.analyses.regression.encoding import (
    PER_DRUG,
    DesignColumn,
    encode_childhood,
    encode_covariate,
    pool_rare_levels,
)
from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.core.arrays import Bools
from noxsift.core.errors import InputError
from noxsift.core.messages import make_info
from noxsift.reports.cases import EventCases, match_comparable_cases
from noxsift.reports.model import Reports
from noxsift.stats.horseshoe.sampler import Predictors
from noxsift.vocabulary.drugs.cyp import CYP_COUNT_NAMES, CypRoles

MAX_COVARIATE_COLUMNS = 200
INTERCEPT = "(Intercept)"


@dataclass(frozen=True)
class RegressionDesign:
    reports: Reports
    cases: EventCases
    drugs: DrugPredictors
    covariates: list[Covariate]
    predictors: Predictors
    coefficient_labels: pl.DataFrame
    """`term kind name unit n_exposed n_cases` of the intercept, then of each predictor."""
    cyp_roles: Bools
    """`drugs.nodes` by `CYP_COUNT_NAMES`: whether the count includes the drug."""


def build_design(
    reports: Reports, settings: RegressionSettings, cyp: CypRoles | None = None
) -> RegressionDesign:
    """Select the reports, cases, drugs and covariates, and encode them as predictors."""
    covariates, messages = read_covariates(reports, settings, has_cyp_table=cyp is not None)
    reports, covariates = _handle_missing(reports.add_messages(*messages), covariates, settings)
    cases = match_comparable_cases(reports, settings)
    reports = record_step(reports, "Cases identified", "cases_identified")
    reports = reduce_combination_products(reports.add_messages(cases.message), settings)
    reports, drugs = select_drugs(reports, settings)
    if drugs.excluded_exposures.nnz and not settings.is_unadjusted:
        reports, covariates = _add_excluded_drug_count(reports, drugs, covariates)
    roles = np.zeros((len(reports.tree), len(CYP_COUNT_NAMES)), bool)
    if cyp:
        reports, cyp_counts, roles = _count_cyp_roles(reports, cyp)
        covariates += cyp_counts
    reports, covariates, columns = _encode_covariates(reports, covariates, settings)
    _validate_columns(columns, cases)
    predictors = _build_predictors(columns, drugs, settings.paper)
    labels = _label_coefficients(reports, cases, columns, drugs, predictors)
    drug_roles = roles[drugs.nodes]
    return RegressionDesign(reports, cases, drugs, covariates, predictors, labels, drug_roles)


def _handle_missing(
    reports: Reports, covariates: list[Covariate], settings: RegressionSettings
) -> tuple[Reports, list[Covariate]]:
    # By index, because dropping reports replaces every covariate.
    for index in range(len(covariates)):
        name, is_known = covariates[index].name, covariates[index].values.is_not_null()
        if is_known.all() or not is_known.any():
            continue
        report_count = (~is_known).sum()
        if settings.missing == "drop":
            code, text = "missing_dropped", t"Dropped {report_count:count report} without {name}."
            reports = reports.filter_reports(is_known.to_numpy(), f"With a known {name}", code=code)
            covariates = [replace(item, values=item.values.filter(is_known)) for item in covariates]
        else:
            code = "missing_kept"
            text = (
                t"Kept {report_count:count report} without {name}, with the indicator "
                t"'{name} missing'. [[missing=drop]] excludes such reports."
            )
            reports = record_step(reports, f"Reports without {name} kept", code)
        # Not shareable: the cohort table may withhold this count to protect another.
        reports = reports.add_messages(make_info(code, text))
    return reports, covariates


def _add_excluded_drug_count(
    reports: Reports, drugs: DrugPredictors, covariates: list[Covariate]
) -> tuple[Reports, list[Covariate]]:
    counts = pl.Series(np.diff(drugs.excluded_exposures.indptr), dtype=pl.Float64)
    other_covariates = [item for item in covariates if not is_excluded_drug_count(item.name)]
    for covariate in (item for item in covariates if is_excluded_drug_count(item.name)):
        counts += covariate.values
        text = t"Added the excluded drugs to the column {covariate.name!r}."
        reports = reports.add_messages(make_info("excluded_drugs_added", text, shareable=True))
    return reports, [*other_covariates, Covariate(EXCLUDED_DRUGS, counts, "drug_count")]


def _count_cyp_roles(reports: Reports, cyp: CypRoles) -> tuple[Reports, list[Covariate], Bools]:
    """Count over all of a report's drugs, excluded ones too. Also return each node's roles."""
    nodes = np.flatnonzero(np.bincount(reports.drug_matrix.indices))
    names = [reports.tree.names[node] for node in nodes.tolist()]
    roles = np.zeros((len(reports.tree), len(CYP_COUNT_NAMES)), bool)
    roles[nodes] = cyp.build_role_matrix(names)
    has_role, cyp_source = roles.any(axis=1), cyp.source
    if not has_role.any():
        example, cyp_drugs = names[0], list(cyp.by_name)
        raise InputError(
            "no_cyp_roles",
            t"No drug in {reports.source}, such as {example!r}, has a CYP role in {cyp_source}, "
            t"which lists {cyp_drugs:list 3}. ATC codes need names from [[atc=FILE]], and unknown "
            t"brands need [[dictionary=FILE]].",
            parameter="cyp",
        )
    counts = reports.drug_matrix[:, has_role] @ roles[has_role].astype(float)
    covariates = [
        Covariate(name, pl.Series(counts[:, index]), "cyp_count")
        for index, name in enumerate(CYP_COUNT_NAMES)
    ]
    matched_count, drug_count = has_role.sum(), len(nodes)
    text = t"Found CYP roles in {cyp_source} for {matched_count:,} of {drug_count:count drug}."
    reports = record_step(reports, f"CYP roles counted from {cyp_source}", "cyp_roles")
    return reports.add_messages(make_info("cyp_roles", text, shareable=True)), covariates, roles


def _encode_covariates(
    reports: Reports, covariates: list[Covariate], settings: RegressionSettings
) -> tuple[Reports, list[Covariate], list[DesignColumn]]:
    """Return the covariates that vary, and their columns: numeric ones, then indicators."""
    variable_covariates, constant_names, columns = [], [], []
    for covariate in [pool_rare_levels(item, reports.source) for item in covariates]:
        if covariate_columns := encode_covariate(covariate, paper=settings.paper):
            variable_covariates.append(covariate)
            columns += covariate_columns
            is_age = (covariate.name, covariate.kind) == ("age", "measurement")
            if is_age and not (settings.paper or settings.linear_age):
                columns += encode_childhood(covariate.values)
        else:
            constant_names.append(covariate.name)
    if constant_names:
        text = t"Omitted covariates that have only one value: {constant_names:list}."
        reports = reports.add_messages(make_info("constant_covariates", text, shareable=True))
    names = [covariate.name for covariate in variable_covariates]
    text = t"Adjusted for {names:list 20}." if names else t"Adjusted for no covariates."
    reports = reports.add_messages(make_info("covariates", text, shareable=True))
    return reports, variable_covariates, sorted(columns, key=lambda column: column.is_indicator)


def _validate_columns(columns: list[DesignColumn], cases: EventCases) -> None:
    if (column_count := len(columns)) > MAX_COVARIATE_COLUMNS:
        raise InputError(
            "too_many_covariates",
            t"The covariates produce {column_count:,} predictors, and the limit is "
            t"{MAX_COVARIATE_COLUMNS}. Name fewer in [[covariates]].",
        )
    for column in columns:
        is_outcome = any(np.array_equal(column.values, mask) for mask in (cases.mask, ~cases.mask))
        if is_outcome and column.unit != PER_DRUG:
            raise InputError(
                "covariate_is_outcome",
                t"The covariate {column.name!r} determines exactly which reports have "
                t"{cases.event!r}, so no effect can be estimated. Omit it from [[covariates]].",
            )


def _build_predictors(
    columns: list[DesignColumn], drugs: DrugPredictors, paper: bool
) -> Predictors:
    numeric = [column.values for column in columns if not column.is_indicator]
    indicators = [csc_array(column.values[:, None]) for column in columns if column.is_indicator]
    # CYP counts are sums of drugs: without shrinkage, one could absorb a drug's whole effect.
    is_shrunk = [paper or column.kind == "cyp" for column in columns] + [True] * len(drugs.nodes)
    return Predictors(
        numeric=np.column_stack(numeric) if numeric else np.empty((drugs.exposures.shape[0], 0)),
        indicators=csr_array(hstack([*indicators, drugs.exposures.tocsc()], format="csc")),
        shrunk=np.array(is_shrunk),
    )


def _label_coefficients(
    reports: Reports,
    cases: EventCases,
    columns: list[DesignColumn],
    drugs: DrugPredictors,
    predictors: Predictors,
) -> pl.DataFrame:
    tree, indicators = reports.tree, predictors.indicators
    drug_rows = [(tree.ids[node], "drug", tree.names[node], "taken or not") for node in drugs.nodes]
    rows = [(INTERCEPT, "intercept", INTERCEPT, "all other terms zero")]
    for column in columns:
        name = column.name
        while any(name == row[0] for row in (*rows, *drug_rows)):
            name += " (column)"
        rows.append((name, column.kind, name, column.unit))
    nulls = [None] * (1 + predictors.numeric.shape[1])
    exposed_counts, case_counts = (
        pl.Series(nulls + np.bincount(matrix.indices, minlength=matrix.shape[1]).tolist())
        for matrix in (indicators, indicators[cases.mask])
    )
    labels = pl.DataFrame(rows + drug_rows, schema=["term", "kind", "name", "unit"], orient="row")
    return labels.with_columns(n_exposed=exposed_counts, n_cases=case_counts)
