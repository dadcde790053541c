"""The commands `screen`, `adjust` and `evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import noxsift as nx
from noxsift.analyses.disproportionality.settings import AdjustSettings, ScreenSettings
from noxsift.analyses.evaluation.settings import EvaluateSettings
from noxsift.cli.options import FLAT, DataOptions, DataPath, OutputFiles, PrivacyFlags
from noxsift.cli.output import (
    call_api,
    print_messages,
    run_command,
    validate_distinct_outputs,
    write_outputs,
)
from noxsift.core.settings import PrivacyOptions


def run_screen(
    data: DataPath,
    /,
    *,
    settings: Annotated[ScreenSettings, FLAT] = ScreenSettings(),
    out: OutputFiles = (),
    options: DataOptions = DataOptions(),
) -> None:
    """Find signals of disproportionate reporting, by PRR, ROR, IC and EBGM."""
    run_command(nx.screen, [data], out, settings, options)


_ASSIGNMENTS_HELP = "With MCEM, write the probability of each drug in each case to this file."


def run_adjust(
    data: DataPath,
    /,
    *,
    settings: Annotated[AdjustSettings, FLAT] = AdjustSettings(),
    assignments: Annotated[Path | None, Parameter(help=_ASSIGNMENTS_HELP, group=FLAT.group)] = None,
    out: OutputFiles = (),
    options: DataOptions = DataOptions(),
) -> None:
    """Adjust a screen for confounding by co-medication."""
    if assignments is None:
        run_command(nx.adjust, [data], out, settings, options)
        return
    from noxsift.io.writers import TABLE_FORMATS, validate_output_path, write_table

    targets = [validate_output_path(path) for path in out]
    assignments_path = validate_output_path(assignments, TABLE_FORMATS)
    validate_distinct_outputs("assignments", [assignments_path], targets)
    settings = replace(settings, all_assignments=True)
    result = call_api(nx.adjust, [data], [*targets, assignments_path], settings, options)
    tables = dict(result.tables)
    if (table := tables.pop("assignments", None)) is None:
        print_messages(f"No case was assigned, so {assignments_path} was not written.")
        write_outputs(result, targets)
    else:
        write_outputs(
            replace(result, tables=tables), targets, lambda: write_table(assignments_path, table)
        )


def run_evaluate(
    scores: Annotated[Path, Parameter(help="A table of drug, event and scores, as from screen.")],
    /,
    *,
    settings: Annotated[EvaluateSettings, FLAT] = EvaluateSettings(),
    out: OutputFiles = (),
    privacy: PrivacyFlags = PrivacyOptions(),
) -> None:
    """Measure how well scores separate known adverse reactions from negative controls."""
    run_command(nx.evaluate, [scores], out, settings, privacy)
