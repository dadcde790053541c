"""`records`: rate ratios from a database of health records."""

from os import PathLike
from typing import TYPE_CHECKING, Unpack

from noxsift.analyses.records.run import estimate_rate_ratios
from noxsift.analyses.records.settings import DatabaseOptions, RecordsSettings
from noxsift.api.base import declare_options, finalize_result
from noxsift.core.settings import PrivacyOptions
from noxsift.io.reader import TableSource
from noxsift.reporting.result import Result

if TYPE_CHECKING:
    from noxsift.core.keywords import RecordsKeywords


@declare_options(RecordsSettings, DatabaseOptions, PrivacyOptions)
def records(
    cdm: object,
    *,
    pairs: TableSource | None = None,
    concept_sets: TableSource | None = None,
    **options: Unpack[RecordsKeywords],
) -> Result:
    """Estimate drug-event rate ratios from health records, by a self-controlled cohort design.

    Parameters
    ----------
    cdm
        A database in the OMOP Common Data Model: a directory of Parquet or CSV files, a DuckDB
        file, a `postgresql://` URL, or a `SparkSession`.
    pairs
        A file or frame with the columns `drug` and `event`, which hold concept ids or names.
    concept_sets
        A file or frame (`name`, `concept`) that defines a drug or event as several concepts.

    Returns
    -------
    A row for each pair, with `rate_ratio`, its exact 95% interval, and the counts of events and
    days. The supplementary tables are `cohorts` and `concepts`.

    Examples
    --------
    >>> import noxsift as nx
    >>> _ = nx.simulate("records", people=2000, out="claims")
    >>> result = records("claims", pairs="claims/truth.csv")
    >>> result.table.select("drug", "event", "rate_ratio").shape
    (100, 3)
    """
    tables = {"pairs": pairs, "concept_sets": concept_sets}
    paths = {name: path for name, path in tables.items() if isinstance(path, str | PathLike)}
    settings = RecordsSettings.from_options({**options, **paths})
    database = DatabaseOptions.from_options(options)
    # Reject a bad privacy option before the query, which can take long.
    PrivacyOptions.from_options(options)
    data = estimate_rate_ratios(cdm, pairs, concept_sets, settings, database)
    return finalize_result(data, options)
