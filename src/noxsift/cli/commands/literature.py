"""The `literature` commands."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import noxsift as nx
from noxsift.analyses.literature.settings import (
    CrossValidationSettings,
    ExplainSettings,
    PredictSettings,
    TrainSettings,
)
from noxsift.cli.options import FLAT, OutputFiles, PrivacyFlags
from noxsift.cli.output import print_messages, run_command, validate_not_overwriting
from noxsift.core.errors import InputError
from noxsift.core.settings import PrivacyOptions

_declare_file = partial(Parameter, group=Group("Files", sort_key=0))
_VECTORS = _declare_file(help="Vectors from `literature train`, or Semantic Vectors' text format.")
_CONTROLS = _declare_file(help="Labelled pairs: a table of drug, event and label (1 or 0).")
_MEASURES = _declare_file(help="A screen or adjust result, or a table of drug, event and numbers.")
_PAIRS = _declare_file(help="Table of drug and event to score. Default: every pair of --measures.")
_STATEMENTS_HELP = "SemMedDB's PREDICATION file, or a table of subject, predicate and object."
_STATEMENTS = _declare_file(help=f"{_STATEMENTS_HELP} Default: those that trained --vectors.")
_TRAINING_OUTPUTS = _declare_file(
    help="File for the vectors, such as vectors.npz; their statements are saved beside it. Repeat "
    "it with a .csv, .xlsx, .json or .html file to save the training log."
)


def run_train(
    statements: Annotated[Path, Parameter(help=_STATEMENTS_HELP)],
    /,
    *,
    out: Annotated[tuple[Path, ...], _TRAINING_OUTPUTS],
    settings: Annotated[TrainSettings, FLAT] = TrainSettings(),
) -> None:
    """Train a binary vector for each concept in the literature's statements."""
    from noxsift.analyses.literature.vectors import get_statements_path
    from noxsift.io.writers import RESULT_FORMATS

    log_paths = [path for path in out if path.suffix.lower() in RESULT_FORMATS]
    vector_paths = [path.expanduser() for path in out if path not in log_paths]
    if len(vector_paths) != 1:
        text = t"Name exactly one file for the vectors, such as [[out=vectors.npz]]."
        raise InputError("vector_output_required", text)
    archive, sidecar = vector_paths[0], get_statements_path(vector_paths[0])
    validate_not_overwriting([statements, *settings.to_dict().values()], [archive, sidecar])
    run_command(partial(nx.literature.train, out=archive), [statements], log_paths, settings)
    print_messages(f"Wrote {archive}, and {sidecar.name} for `literature explain`")


def run_predict(
    *,
    vectors: Annotated[Path, _VECTORS],
    controls: Annotated[Path, _CONTROLS],
    measures: Annotated[Path | None, _MEASURES] = None,
    pairs: Annotated[Path | None, _PAIRS] = None,
    out: OutputFiles = (),
    settings: Annotated[PredictSettings, FLAT] = PredictSettings(),
    privacy: PrivacyFlags = PrivacyOptions(),
) -> None:
    """Rank drug-event pairs by the literature and by their disproportionality measures."""
    run_command(nx.literature.predict, [vectors, controls, measures, pairs], out, settings, privacy)


def run_evaluate(
    *,
    vectors: Annotated[Path, _VECTORS],
    controls: Annotated[Path, _CONTROLS],
    measures: Annotated[Path | None, _MEASURES] = None,
    out: OutputFiles = (),
    settings: Annotated[CrossValidationSettings, FLAT] = CrossValidationSettings(),
) -> None:
    """Cross-validate disproportionality measures, the literature and both on labelled pairs."""
    run_command(nx.literature.evaluate, [vectors, controls, measures], out, settings)


def run_explain(
    drug: Annotated[str, Parameter(help="The drug's name or concept id.")],
    event: Annotated[str, Parameter(help="The event's name or concept id.")],
    /,
    *,
    statements: Annotated[Path | None, _STATEMENTS] = None,
    vectors: Annotated[Path | None, _VECTORS] = None,
    controls: Annotated[Path | None, _CONTROLS] = None,
    out: OutputFiles = (),
    settings: Annotated[ExplainSettings, FLAT] = ExplainSettings(),
) -> None:
    """List the statements and paths that link a drug to an event, and similar labelled pairs."""
    run_command(nx.literature.explain, [drug, event, statements, vectors, controls], out, settings)
