"""The subcommands of `simulate`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import noxsift as nx
from noxsift.cli.options import FLAT
from noxsift.cli.output import call_api, run_command
from noxsift.simulation.faers.settings import FaersSettings
from noxsift.simulation.settings import (
    AtlasSimulationSettings,
    BystanderSimulationSettings,
    CocktailSimulationSettings,
    ConfoundingSimulationSettings,
    RecordsSimulationSettings,
    SimulationSettings,
    WardSimulationSettings,
    get_companion_path,
)

OutputTable = Annotated[
    Path, Parameter(help="File to write: .parquet, .csv or .xlsx.", group=FLAT.group)
]
NewDirectory = Annotated[
    Path, Parameter(help="A new or empty directory to write to.", group=FLAT.group)
]


def make_cocktail_command(kind: str, sizes: str) -> Callable[..., None]:
    def run_cocktails(
        *,
        out: OutputTable,
        settings: Annotated[CocktailSimulationSettings, FLAT] = CocktailSimulationSettings(),
    ) -> None:
        _write_simulation(kind, out, settings)

    run_cocktails.__doc__ = f"Reports with four harmful combinations of {sizes} drugs."
    return run_cocktails


def run_bystanders(
    *,
    out: OutputTable,
    settings: Annotated[BystanderSimulationSettings, FLAT] = BystanderSimulationSettings(),
) -> None:
    """Reports in which causal drugs have frequent but harmless co-medications."""
    _write_simulation("bystanders", out, settings)


def run_confounding(
    *,
    out: OutputTable,
    settings: Annotated[ConfoundingSimulationSettings, FLAT] = ConfoundingSimulationSettings(),
) -> None:
    """Reports in which age, sex and indication create associations that are no effects."""
    _write_simulation("confounding", out, settings)


def run_ward(
    *,
    out: OutputTable,
    settings: Annotated[WardSimulationSettings, FLAT] = WardSimulationSettings(),
) -> None:
    """Hospital admissions, with drugs that cause falls and bleeding."""
    _write_simulation("ward", out, settings)


def run_records(
    *,
    out: NewDirectory,
    settings: Annotated[RecordsSimulationSettings, FLAT] = RecordsSimulationSettings(),
) -> None:
    """Health records in the OMOP Common Data Model, with known rate ratios."""
    _write_simulation("records", out, settings)


def run_atlas(
    *,
    out: NewDirectory,
    settings: Annotated[AtlasSimulationSettings, FLAT] = AtlasSimulationSettings(),
) -> None:
    """Genetic association results and anchors, with a known class for each association."""
    _write_simulation("atlas", out, settings)


def run_faers(*, settings: Annotated[FaersSettings, FLAT] = FaersSettings()) -> None:
    """FAERS archives with revised, deleted and duplicate reports."""
    run_command(nx.simulate, ["faers"], (), settings)


def _write_simulation(kind: str, out: Path, settings: SimulationSettings) -> None:
    targets = [out, get_companion_path(out, "truth")]
    call_api(partial(nx.simulate, out=out), [kind], targets, settings)


COMMANDS: dict[str, Callable[..., Any]] = {
    "atlas": run_atlas,
    "bystanders": run_bystanders,
    "confounding": run_confounding,
    "d1": make_cocktail_command("d1", "two or three"),
    "d2": make_cocktail_command("d2", "two"),
    "d3": make_cocktail_command("d3", "three"),
    "d4": make_cocktail_command("d4", "two to four"),
    "faers": run_faers,
    "records": run_records,
    "ward": run_ward,
}
