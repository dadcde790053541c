"""The command `regress`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import noxsift as nx
from noxsift.analyses.regression.settings import RegressionSettings
from noxsift.cli.options import FLAT, DataOptions, DataPath, OutputFiles
from noxsift.cli.output import call_api, run_command, validate_distinct_outputs, write_outputs

_DRAWS_HELP = "File for the posterior draws: .nc for ArviZ, .parquet or .csv."


def run_regress(
    data: DataPath,
    /,
    *,
    settings: Annotated[RegressionSettings, FLAT] = RegressionSettings(),
    out: OutputFiles = (),
    write_draws: Annotated[Path | None, Parameter(help=_DRAWS_HELP, group=FLAT.group)] = None,
    options: DataOptions = DataOptions(),
) -> None:
    """Estimate all drugs' adjusted odds ratios for one event, by shrinkage regression."""
    if write_draws is None:
        run_command(nx.regress, [data], out, settings, options)
        return
    from noxsift.io.draws import resolve_draw_paths
    from noxsift.io.writers import validate_output_path

    output_paths = [validate_output_path(path) for path in out]
    draw_paths = resolve_draw_paths(write_draws, settings.priors).values()
    validate_distinct_outputs("write_draws", draw_paths, output_paths)
    result = call_api(nx.regress, [data], [*output_paths, *draw_paths], settings, options)
    write_outputs(result, output_paths, partial(result.write_draws, write_draws))
