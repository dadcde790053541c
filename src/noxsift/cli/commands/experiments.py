"""The subcommands of `reproduce`."""

from collections.abc import Callable
from typing import Annotated, Any

import noxsift as nx
from noxsift.cli.options import FLAT, OutputDirectory
from noxsift.cli.output import print_result
from noxsift.experiments.settings import (
    BystanderExperimentSettings,
    CocktailExperimentSettings,
    CombinationExperimentSettings,
)


def run_bystanders(
    *,
    out: OutputDirectory = None,
    settings: Annotated[BystanderExperimentSettings, FLAT] = BystanderExperimentSettings(),
) -> None:
    """Compare unadjusted MGPS, primary suspects only, MCEM and regression on simulated effects."""
    print_result(nx.reproduce("bystanders", out=out, **settings.to_dict()), out)


def run_cocktails(
    *,
    out: OutputDirectory = None,
    settings: Annotated[CocktailExperimentSettings, FLAT] = CocktailExperimentSettings(),
) -> None:
    """Rerun the simulation study of the search for drug combinations (Bangard et al.)."""
    print_result(nx.reproduce("cocktails", out=out, **settings.to_dict()), out)


def run_combination(
    *,
    out: OutputDirectory = None,
    settings: Annotated[CombinationExperimentSettings, FLAT] = CombinationExperimentSettings(),
) -> None:
    """Compare methods that combine reports with health records (Xiao et al.)."""
    print_result(nx.reproduce("combination", out=out, **settings.to_dict()), out)


COMMANDS: dict[str, Callable[..., Any]] = {
    "bystanders": run_bystanders,
    "cocktails": run_cocktails,
    "combination": run_combination,
}
