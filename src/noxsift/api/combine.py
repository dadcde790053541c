"""`combine`: one estimate for each pair from several sources."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Unpack

from noxsift.analyses.combine.reading import EstimateSource
from noxsift.analyses.combine.run import EstimateSources, combine_estimates
from noxsift.analyses.combine.settings import CombineSettings
from noxsift.api.base import declare_options, finalize_result
from noxsift.core.settings import PrivacyOptions
from noxsift.io.reader import TableSource
from noxsift.reporting.result import Result

if TYPE_CHECKING:
    from noxsift.core.keywords import CombineKeywords


@declare_options(CombineSettings, PrivacyOptions)
def combine(
    *estimates: EstimateSource | EstimateSources,
    controls: TableSource | None = None,
    mapping: TableSource | None = None,
    **options: Unpack[CombineKeywords],
) -> Result:
    """Combine the estimates of the same drug-event pairs from several independent sources.

    Parameters
    ----------
    estimates
        Files, frames or results with `drug`, `event`, `log_estimate` and `se`, or a ratio with its
        interval. Pass them one by one, in a list, or in a dict whose keys name the sources.
    controls
        A file or frame (`drug`, `event`, `label`) whose negative controls calibrate each source.
    mapping
        A file or frame (`from`, `to`) that aligns names between the sources.

    Returns
    -------
    A row for each pair, with the ratio `combined`, its 95% interval, and each source's weight.
    The supplementary tables are `sources`, `estimates` and, where they have rows, `controls`,
    `unaligned` and `left_out`.

    Examples
    --------
    >>> import polars as pl
    >>> pair = {"drug": "warfarin", "event": "Bleeding"}
    >>> claims = pl.DataFrame({**pair, "log_estimate": 0.5, "se": 0.2})
    >>> reports = pl.DataFrame({**pair, "log_estimate": 1.0, "se": 0.4})
    >>> result = combine({"claims": claims, "reports": reports}, method="pooled")
    >>> round(result.table["log_estimate"].item(), 2)
    0.6
    """
    is_collection = len(estimates) == 1 and isinstance(estimates[0], list | tuple | Mapping)
    inputs: Any = estimates[0] if is_collection else estimates
    tables = {"controls": controls, "mapping": mapping}
    paths = {name: path for name, path in tables.items() if isinstance(path, str | PathLike)}
    settings = CombineSettings.from_options({**options, **paths})
    sources = inputs.values() if isinstance(inputs, Mapping) else inputs
    public = all(isinstance(source, Result) and not source.private for source in sources)
    data = combine_estimates(inputs, controls, mapping, settings)
    return finalize_result(data, options, public=public)
