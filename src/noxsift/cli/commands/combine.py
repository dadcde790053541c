"""The commands `records` and `combine`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import noxsift as nx
from noxsift.analyses.combine.settings import CombineSettings
from noxsift.analyses.records.settings import DatabaseOptions, RecordsSettings
from noxsift.cli.options import FLAT, OutputFiles, PrivacyFlags, flatten_into
from noxsift.cli.output import run_command
from noxsift.core.settings import PrivacyOptions

_CDM_HELP = (
    "An OMOP database: a directory of Parquet or CSV files, a DuckDB file, "
    "postgresql://user@host/database, or with --engine spark a directory or a schema."
)
_FILES_HELP = (
    "Tables with drug, event, log_estimate and se: results of screen, adjust and records, "
    "OHDSI's logRr and seLogRr, or a ratio with lower and upper."
)


def run_records(
    cdm: Annotated[str, Parameter(help=_CDM_HELP)],
    /,
    *,
    settings: Annotated[RecordsSettings, FLAT] = RecordsSettings(),
    out: OutputFiles = (),
    database: Annotated[DatabaseOptions, flatten_into("Database", 2)] = DatabaseOptions(),
    privacy: PrivacyFlags = PrivacyOptions(),
) -> None:
    """Estimate drug-event rate ratios from health records."""
    from noxsift.analyses.records.engines.files import validate_outputs_outside_database

    for directory in filter(None, [cdm, database.vocabulary_schema]):
        validate_outputs_outside_database(directory, out)
    run_command(nx.records, [cdm], out, settings, database, privacy)


def run_combine(
    *files: Annotated[Path, Parameter(help=_FILES_HELP)],
    settings: Annotated[CombineSettings, FLAT] = CombineSettings(),
    out: OutputFiles = (),
    privacy: PrivacyFlags = PrivacyOptions(),
) -> None:
    """Combine several sources' estimates of the same drug-event pairs."""
    run_command(nx.combine, files, out, settings, privacy)
