"""`simulate`, and the function of each kind of simulated data."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

import numpy as np

from noxsift.api.base import declare_options, finalize_result
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_info
from noxsift.core.result import ResultData
from noxsift.core.settings import Settings
from noxsift.io import writers
from noxsift.io.atomic import open_transaction
from noxsift.reporting.result import Result
from noxsift.simulation.faers.settings import FaersSettings
from noxsift.simulation.settings import (
    AtlasSimulationSettings,
    BystanderSimulationSettings,
    CocktailSimulationSettings,
    ConfoundingSimulationSettings,
    RecordsSimulationSettings,
    WardSimulationSettings,
    get_companion_path,
)

if TYPE_CHECKING:
    from noxsift.core.keywords import (
        AtlasSimulationKeywords,
        BystanderSimulationKeywords,
        CocktailSimulationKeywords,
        ConfoundingSimulationKeywords,
        FaersKeywords,
        RecordsSimulationKeywords,
        WardSimulationKeywords,
    )
    from noxsift.sources.loader import ReportSource

type OutputPath = str | PathLike[str] | None


@overload
def simulate(
    kind: Literal["d1", "d2", "d3", "d4"],
    *,
    out: OutputPath = None,
    **options: Unpack[CocktailSimulationKeywords],
) -> Result: ...
@overload
def simulate(
    kind: Literal["bystanders"],
    *,
    lists: ReportSource | None = None,
    out: OutputPath = None,
    **options: Unpack[BystanderSimulationKeywords],
) -> Result: ...
@overload
def simulate(
    kind: Literal["confounding"],
    *,
    out: OutputPath = None,
    **options: Unpack[ConfoundingSimulationKeywords],
) -> Result: ...
@overload
def simulate(
    kind: Literal["ward"], *, out: OutputPath = None, **options: Unpack[WardSimulationKeywords]
) -> Result: ...
@overload
def simulate(
    kind: Literal["records"],
    *,
    out: OutputPath = None,
    **options: Unpack[RecordsSimulationKeywords],
) -> Result: ...
@overload
def simulate(
    kind: Literal["atlas"], *, out: OutputPath = None, **options: Unpack[AtlasSimulationKeywords]
) -> Result: ...
@overload
def simulate(kind: Literal["faers"], **options: Unpack[FaersKeywords]) -> Result: ...
def simulate(kind: str, **options: Any) -> Result:
    """Simulate data with known true effects. The same `seed` gives identical data.

    Parameters
    ----------
    kind
        `d1` to `d4`: reports with four harmful drug combinations. `bystanders`: reports in which
        causal drugs have frequent co-medications. `confounding`: reports in which age, sex and
        indication create associations. `ward`: hospital admissions. `records`: an OMOP database.
        `atlas`: genetic association results. `faers`: FAERS archives.
    **options
        `out`, the file or directory to write, and the options of `noxsift simulate KIND`, such as
        `reports` and `seed`.

    Returns
    -------
    For reports and admissions, the data as `table` and the true effects as `tables["truth"]`. For
    `records` and `atlas`, the true effects as `table` and the data in `tables`.

    Examples
    --------
    >>> ward = simulate("ward", reports=100, seed=1)
    >>> ward.table.height, list(ward.tables)
    (100, ['truth', 'groups', 'cyp'])
    """
    match kind:
        case "d1" | "d2" | "d3" | "d4":
            return simulate_cocktail_reports(kind, **options)
        case "bystanders":
            return simulate_bystander_reports(**options)
        case "confounding":
            return simulate_confounded_reports(**options)
        case "ward":
            return simulate_ward_admissions(**options)
        case "records":
            return simulate_health_records(**options)
        case "atlas":
            return simulate_atlas_files(**options)
        case "faers":
            return simulate_faers_archives(**options)
    kinds = ["d1", "d2", "d3", "d4"]
    kinds += ["bystanders", "confounding", "ward", "records", "atlas", "faers"]
    text = t"The kind of data must be one of {kinds:list 10}, not {kind!r}."
    raise InputError("unknown_kind", text, parameter="kind")


@declare_options(CocktailSimulationSettings)
def simulate_cocktail_reports(
    kind: str, *, out: OutputPath = None, **options: Unpack[CocktailSimulationKeywords]
) -> Result:
    from noxsift.simulation.cocktails.datasets import simulate_cocktail_dataset
    from noxsift.simulation.cocktails.trees import build_simulation_tree

    settings, path = CocktailSimulationSettings.from_options(options), _validate_table_path(out)
    tree = build_simulation_tree(settings.atc, settings.tree)
    rng = np.random.default_rng(settings.seed)
    reports, truth = simulate_cocktail_dataset(kind, tree, settings.reports, rng)
    data = ResultData(f"Simulated reports ({kind.upper()})", reports, {"truth": truth})
    return _build_result(data, settings, _write_tables(data, path))


@declare_options(BystanderSimulationSettings)
def simulate_bystander_reports(
    *,
    lists: ReportSource | None = None,
    out: OutputPath = None,
    **options: Unpack[BystanderSimulationKeywords],
) -> Result:
    from noxsift.api.reports import read
    from noxsift.simulation.bystanders.effects import simulate_bystanders

    settings, path = BystanderSimulationSettings.from_options(options), _validate_table_path(out)
    real_reports = None if lists is None else read(lists)
    reports, truth = simulate_bystanders(settings, real_reports)
    source = {"lists": real_reports and real_reports.source}
    data = ResultData("Simulated reports with bystanders", reports, {"truth": truth}, source)
    # With `lists`, each simulated report has the drugs of a real patient.
    is_public = real_reports is None or real_reports.public
    return _build_result(data, settings, _write_tables(data, path), is_public=is_public)


@declare_options(ConfoundingSimulationSettings)
def simulate_confounded_reports(
    *, out: OutputPath = None, **options: Unpack[ConfoundingSimulationKeywords]
) -> Result:
    from noxsift.simulation.confounding import simulate_confounding

    settings, path = ConfoundingSimulationSettings.from_options(options), _validate_table_path(out)
    reports, truth = simulate_confounding(settings)
    data = ResultData("Simulated reports with confounding", reports, {"truth": truth})
    return _build_result(data, settings, _write_tables(data, path))


@declare_options(WardSimulationSettings)
def simulate_ward_admissions(
    *, out: OutputPath = None, **options: Unpack[WardSimulationKeywords]
) -> Result:
    from noxsift.simulation.ward.admissions import simulate_ward

    settings, path = WardSimulationSettings.from_options(options), _validate_table_path(out)
    ward = simulate_ward(settings.reports, np.random.default_rng(settings.seed))
    tables = {"truth": ward.truth, "groups": ward.groups, "cyp": ward.cyp}
    data = ResultData("Simulated admissions", ward.admissions, tables)
    messages = _write_tables(data, path)
    if path:
        cyp_path = get_companion_path(path, "cyp")
        command = f"noxsift regress {path} --event Fall --cyp {cyp_path} --out falls.html"
        messages.append(make_info("suggested_command", t"Try: {command}"))
    return _build_result(data, settings, messages)


@declare_options(RecordsSimulationSettings)
def simulate_health_records(
    *, out: OutputPath = None, **options: Unpack[RecordsSimulationKeywords]
) -> Result:
    from noxsift.simulation.records.cdm import simulate_example_cdm, write_cdm

    settings = RecordsSimulationSettings.from_options(options)
    directory, messages = _validate_empty_directory(out), []
    tables, truth = simulate_example_cdm(settings.people, np.random.default_rng(settings.seed))
    if directory:
        with open_transaction():
            write_cdm(tables, directory)
            writers.write_table(directory / "truth.csv", truth)
        text = t"Wrote {settings.people:,} simulated people to {directory}, with truth.csv."
        messages.append(make_info("simulation_written", text))
    return _build_result(ResultData("Simulated health records", truth, tables), settings, messages)


@declare_options(AtlasSimulationSettings)
def simulate_atlas_files(
    *, out: OutputPath = None, **options: Unpack[AtlasSimulationKeywords]
) -> Result:
    from noxsift.simulation.atlas.associations import simulate_atlas
    from noxsift.simulation.atlas.writers import write_atlas

    settings = AtlasSimulationSettings.from_options(options)
    directory, messages = _validate_empty_directory(out), []
    rng = np.random.default_rng(settings.seed)
    dataset = simulate_atlas(settings.associations, settings.reports, rng)
    if directory:
        with open_transaction():
            write_atlas(dataset, directory, rng)
        text = (
            t"Wrote simulated results for {settings.associations:,} loci to {directory}, with "
            t"atlas.toml, anchors.csv, gold.csv and truth.csv."
        )
        build = f"noxsift genetics build {directory / 'atlas.toml'} --out atlas.csv"
        anchors = directory / "anchors.csv"
        classify = f"noxsift genetics classify atlas.csv --anchors {anchors} --out classes.html"
        messages += [
            make_info("simulation_written", text),
            make_info("suggested_command", t"Try: {build}\nThen: {classify}"),
        ]
    data = ResultData("Simulated atlas", dataset.tables["truth"], dataset.tables)
    return _build_result(data, settings, messages)


@declare_options(FaersSettings)
def simulate_faers_archives(**options: Unpack[FaersKeywords]) -> Result:
    from noxsift.simulation.faers.archives import simulate_faers

    return finalize_result(simulate_faers(FaersSettings.from_options(options)), {}, public=True)


def _build_result(
    data: ResultData, settings: Settings, messages: list[Message], *, is_public: bool = True
) -> Result:
    data = replace(data, settings={**settings.to_dict(), **data.settings}, messages=messages)
    return finalize_result(data, {}, public=is_public)


def _validate_table_path(out: OutputPath) -> Path | None:
    return None if out is None else writers.validate_output_path(out, writers.TABLE_FORMATS)


def _validate_empty_directory(out: OutputPath) -> Path | None:
    directory = writers.validate_output_directory(out)
    if directory and directory.exists() and any(directory.iterdir()):
        text = t"{directory} is not empty, and may hold real data. Give [[out]] a new directory."
        raise InputError("output_directory_not_empty", text)
    return directory


def _write_tables(data: ResultData, path: Path | None) -> list[Message]:
    """Write the main table to `path`, if given, and each other table next to it."""
    if path is None:
        return []
    companions = {get_companion_path(path, name): table for name, table in data.tables.items()}
    with open_transaction():
        for target, table in {path: data.table, **companions}.items():
            writers.write_table(target, table)
    file_names = ", ".join(companion.name for companion in companions)
    return [make_info("simulation_written", t"Wrote simulated data to {path}, with {file_names}.")]
