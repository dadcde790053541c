"""Evaluation of scores against a reference set."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Unpack

from noxsift.analyses.evaluation.evaluate import evaluate_scores
from noxsift.analyses.evaluation.settings import EvaluateSettings
from noxsift.api.base import declare_options, finalize_result
from noxsift.core.settings import PrivacyOptions
from noxsift.io.reader import TableSource, read_table
from noxsift.reporting.result import Result
from noxsift.vocabulary.controls import read_controls

if TYPE_CHECKING:
    from noxsift.core.keywords import EvaluateKeywords

_MARGIN_TABLES = ("drugs", "events")


@declare_options(EvaluateSettings, PrivacyOptions)
def evaluate(
    scores: TableSource | Result,
    *,
    controls: TableSource | Sequence[TableSource] | None = None,
    **options: Unpack[EvaluateKeywords],
) -> Result:
    """Measure how well scores separate known adverse reactions from negative controls.

    Parameters
    ----------
    scores
        A result, a table file or a frame, with `drug`, `event` and a column of scores.
    controls
        One or more files or frames of `drug`, `event` and `label` (1 or 0), or the OMOP, EU-ADR,
        Harpaz or CRESCENDDI reference set as published.

    Returns
    -------
    `table` has `auc` with its interval, `average_precision`, `sensitivity` and `specificity` for
    each measure: first overall, then for each event. `tables` has `controls`, `unmatched` and
    `curves`.

    Examples
    --------
    >>> import polars as pl
    >>> pairs = pl.DataFrame({"drug": ["warfarin", "digoxin", "aspirin"], "event": "Haemorrhage"})
    >>> scores = pairs.with_columns(eb05=pl.Series([6.1, 0.4, 1.5]))
    >>> controls = pairs.with_columns(label=pl.Series([1, 0, 1]))
    >>> evaluate(scores, controls=controls).table.select("auc", "sensitivity").row(0)
    (1.0, 0.5)
    """
    sources = [*controls] if isinstance(controls, list | tuple) else [controls]
    files = [source for source in sources if isinstance(source, str | PathLike)]
    settings = EvaluateSettings.from_options({**options, "controls": files})
    control_set = read_controls([] if controls is None else sources, settings.encoding)
    table = read_table(
        scores.table if isinstance(scores, Result) else scores,
        expected_headers=["drug", "event", "n_cases", *settings.measure],
        sheet=settings.sheet,
        encoding=settings.encoding,
    )
    margins = {}
    for name in _MARGIN_TABLES:
        if isinstance(scores, Result) and name in scores.tables:
            margins[name] = read_table(scores.tables[name])
        elif name in table.supplementary_tables:
            margins[name] = table.supplementary_tables[name]()
    data = evaluate_scores(table, control_set, settings, margins)
    return finalize_result(data, options, public=isinstance(scores, Result) and not scores.private)
