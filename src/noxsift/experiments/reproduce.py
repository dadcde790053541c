"""`reproduce`, and the function of each experiment.

Each experiment is imported when it runs, so that none loads the analyses of the others.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from noxsift.api.base import declare_options, finalize_result
from noxsift.api.reports import read
from noxsift.api.simulation import OutputPath
from noxsift.core.errors import InputError
from noxsift.core.result import ResultData
from noxsift.experiments.settings import (
    BystanderExperimentSettings,
    CocktailExperimentSettings,
    CombinationExperimentSettings,
)
from noxsift.io.writers import validate_output_directory
from noxsift.reporting.result import Result
from noxsift.sources.loader import ReportSource

if TYPE_CHECKING:
    from noxsift.core.keywords import (
        BystanderExperimentKeywords,
        CocktailExperimentKeywords,
        CombinationExperimentKeywords,
    )


@overload
def reproduce(
    kind: Literal["bystanders"],
    *,
    lists: ReportSource | None = None,
    out: OutputPath = None,
    **options: Unpack[BystanderExperimentKeywords],
) -> Result: ...
@overload
def reproduce(
    kind: Literal["cocktails"],
    *,
    out: OutputPath = None,
    **options: Unpack[CocktailExperimentKeywords],
) -> Result: ...
@overload
def reproduce(
    kind: Literal["combination"],
    *,
    out: OutputPath = None,
    **options: Unpack[CombinationExperimentKeywords],
) -> Result: ...
def reproduce(kind: str, **options: Any) -> Result:
    """Rerun a paper's evaluation on simulated data.

    Parameters
    ----------
    kind
        `bystanders` compares adjustments for co-medication. `cocktails` evaluates the search for
        drug combinations. `combination` compares methods that combine reports with health records.
    **options
        `out`, a directory for the HTML report and the tables, and the options of
        `noxsift reproduce KIND`, such as `reports`, `repeats` and `seed`.

    Returns
    -------
    The performance of each method as `table`, and the single runs in `tables`.

    Examples
    --------
    >>> result = reproduce("bystanders", reports=2000, events=5, planted_pairs=10, repeats=1)
    >>> result.table["method"].to_list()
    ['plain MGPS', 'primary suspects only', 'MCEM', 'regression']
    """
    match kind:
        case "bystanders":
            return reproduce_bystanders(**options)
        case "cocktails":
            return reproduce_cocktails(**options)
        case "combination":
            return reproduce_combination(**options)
    kinds = ["bystanders", "cocktails", "combination"]
    text = t"The kind of experiment must be one of {kinds:list}, not {kind!r}."
    raise InputError("unknown_kind", text, parameter="kind")


@declare_options(BystanderExperimentSettings)
def reproduce_bystanders(
    *,
    lists: ReportSource | None = None,
    out: OutputPath = None,
    **options: Unpack[BystanderExperimentKeywords],
) -> Result:
    from noxsift.experiments.bystanders import compare_adjustments

    directory = validate_output_directory(out)
    settings = BystanderExperimentSettings.from_options(options)
    data = compare_adjustments(settings, None if lists is None else read(lists))
    return _write_result(data, directory, "methods")


@declare_options(CocktailExperimentSettings)
def reproduce_cocktails(
    *, out: OutputPath = None, **options: Unpack[CocktailExperimentKeywords]
) -> Result:
    from noxsift.experiments.cocktails import evaluate_cocktail_search

    directory = validate_output_directory(out)
    data = evaluate_cocktail_search(CocktailExperimentSettings.from_options(options))
    return _write_result(data, directory, "recovery")


@declare_options(CombinationExperimentSettings)
def reproduce_combination(
    *, out: OutputPath = None, **options: Unpack[CombinationExperimentKeywords]
) -> Result:
    from noxsift.experiments.combination import compare_combinations

    directory = validate_output_directory(out)
    data = compare_combinations(CombinationExperimentSettings.from_options(options))
    return _write_result(data, directory, "combination")


def _write_result(data: ResultData, directory: Path | None, table_name: str) -> Result:
    result = finalize_result(data, {}, public=True)
    if directory:
        result.write_folder(directory, table_name)
    return result
