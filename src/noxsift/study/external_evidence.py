"""The steps whose evidence is independent of the reports: records, literature and genetics."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from noxsift.api import genetics, literature
from noxsift.api.records import records
from noxsift.core.errors import InputError
from noxsift.core.messages import Message, make_detail
from noxsift.core.result import ResultData
from noxsift.study.context import Candidate, StudyContext
from noxsift.study.steps import StepId

_PAIR_SCHEMA = pl.Schema({"drug": pl.String, "event": pl.String})


def run_external_analyses(study: StudyContext, candidates: Sequence[Candidate]) -> None:
    names = sorted({study.get_pair_names(c) for c in candidates if c.is_single})
    pairs = pl.DataFrame(names, _PAIR_SCHEMA, orient="row")
    config, run, threads = study.config, study.steps.run_optional, study.question.threads
    # A random input gives an uncacheable step a new cache key on each run.
    nonces = {name: uuid4() for name in config.find_uncacheable_steps()}
    if "records" in config.sections and names:
        options = config.get_options("records")
        # With both a name and an id for each concept, the result keeps the study's spelling.
        with_ids = pairs.with_columns(drug_id="drug", event_id="event")
        compute = partial(records, pairs=with_ids, skip_unknown=True, threads=threads, **options)
        run(StepId("records"), compute, names, options, nonces.get("records"))
    if "literature" in config.sections and names:
        options = config.get_options("literature")
        run(StepId("literature"), partial(_search_literature, pairs, **options), names, options)
    if "genetics" in config.sections:
        options = config.get_options("genetics")
        del options["icd10"]
        classify = partial(genetics.classify, threads=threads, **options)
        run(StepId("genetics"), classify, options, nonces.get("genetics"))


def _search_literature(
    pairs: pl.DataFrame,
    statements: Path | None = None,
    vectors: Path | None = None,
    controls: Path | None = None,
    **options: Any,
) -> ResultData:
    """Collect the statements about each pair and, given `controls`, its predicted probability."""
    tables, frames, messages = {}, [], list[Message]()
    if vectors and controls:
        name_options = {name: options[name] for name in options.keys() & {"names", "encoding"}}
        prediction = literature.predict(vectors, controls, pairs=pairs, **name_options)
        tables["predictions"] = prediction.table
        messages += prediction.messages
    for drug, event in pairs.rows() if statements or not controls else ():
        try:
            table = literature.explain(drug, event, statements, vectors, **options).table
        except InputError as error:
            if error.code != "unknown_concept":
                raise
            messages.append(make_detail(error.code, t"{error}"))
            continue
        table = table.with_columns(drug=pl.lit(drug), event=pl.lit(event))
        frames.append(table.select(*_PAIR_SCHEMA, pl.exclude(*_PAIR_SCHEMA)))
    table = pl.concat(frames or [_PAIR_SCHEMA.to_frame()])
    return ResultData("Literature", table, tables, messages=messages)
