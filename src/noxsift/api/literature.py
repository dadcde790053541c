"""Evidence on drug-event pairs from statements extracted from the published literature."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from noxsift.analyses.literature.cross_validation import cross_validate_models
from noxsift.analyses.literature.explain import explain_pair
from noxsift.analyses.literature.pairs import VectorSource, read_labelled_pairs
from noxsift.analyses.literature.predict import predict_pairs
from noxsift.analyses.literature.settings import (
    CrossValidationSettings,
    ExplainSettings,
    PredictSettings,
    TrainSettings,
)
from noxsift.analyses.literature.train import train_vectors
from noxsift.analyses.literature.vectors import Vectors
from noxsift.api.base import declare_options, finalize_result
from noxsift.core.errors import InputError
from noxsift.core.settings import PrivacyOptions
from noxsift.io.reader import TableSource
from noxsift.reporting.result import Result

if TYPE_CHECKING:
    from noxsift.core.keywords import (
        LiteratureEvaluateKeywords,
        LiteratureExplainKeywords,
        LiteraturePredictKeywords,
        LiteratureTrainKeywords,
    )

__all__ = ["TrainingResult", "evaluate", "explain", "predict", "train"]


@dataclass(frozen=True, eq=False, repr=False)
class TrainingResult(Result):
    """The result of `train`, which the other literature functions accept as `vectors`.

    Pickling keeps the vectors. A `.json` file does not: save them with the `out` of `train`.
    """

    vectors: Vectors = field(kw_only=True)


@declare_options(TrainSettings)
def train(
    statements: TableSource,
    *,
    out: str | PathLike[str] | None = None,
    **options: Unpack[LiteratureTrainKeywords],
) -> TrainingResult:
    """Train a binary vector for each concept, so that similar concepts have similar vectors.

    Parameters
    ----------
    statements
        SemMedDB's PREDICATION file, or a table or frame of subject, predicate and object.
    out
        The file for the vectors, such as `vectors.npz`. The statements are saved beside it.

    Returns
    -------
    The vectors, and a row for each epoch with its training `error`. The supplementary tables are
    `concepts` and, with the option of that name, `holdout`.

    Examples
    --------
    >>> import polars as pl
    >>> statements = pl.DataFrame(
    ...     {"subject": ["aspirin", "ibuprofen"], "predicate": "INHIBITS", "object": "COX-1"}
    ... )
    >>> train(statements, out="vectors.npz").tables["concepts"]["concept"].to_list()
    ['aspirin', 'COX-1', 'ibuprofen']
    """
    output_path = None if out is None else Path(out).expanduser()
    data, vectors = train_vectors(statements, output_path, TrainSettings.from_options(options))
    return TrainingResult.from_data(data, vectors=vectors)


@declare_options(PredictSettings, PrivacyOptions)
def predict(
    vectors: str | PathLike[str] | TrainingResult,
    controls: TableSource,
    measures: TableSource | Result | None = None,
    pairs: TableSource | None = None,
    **options: Unpack[LiteraturePredictKeywords],
) -> Result:
    """Rank drug-event pairs by the literature and by their disproportionality measures.

    Parameters
    ----------
    vectors
        The result or the file of `train`, or a text file from Semantic Vectors.
    controls
        The pairs to learn from: a table of drug, event and label (1 or 0).
    measures
        A result of `screen` or `adjust`, or any table of drug, event and numbers.
    pairs
        A table of drug and event to score. Default: every pair of `measures`.

    Returns
    -------
    A row for each pair, with its `probability` and the sources that it was `scored_from`. The
    supplementary table `matches` gives the concept that each name matched.

    Examples
    --------
    >>> import polars as pl
    >>> drugs = [f"drug {number}" for number in range(8)]
    >>> statements = pl.DataFrame(
    ...     {"subject": drugs, "predicate": "CAUSES", "object": ["bleeding", "rash"] * 4}
    ... )
    >>> controls = pl.DataFrame({"drug": drugs[:6], "event": "bleeding", "label": [1, 0] * 3})
    >>> vectors = train(statements, epochs=20, threads=1)
    >>> predict(vectors, controls, drug=drugs[6:], event="bleeding").table["drug"].to_list()
    ['drug 6', 'drug 7']
    """
    settings = PredictSettings.from_options(options)
    labelled = read_labelled_pairs(_get_vector_source(vectors), controls, measures, settings)
    data = predict_pairs(labelled, pairs, settings)
    inputs = {"vectors": vectors, "controls": controls, "measures": measures, "pairs": pairs}
    return finalize_result(data, options, public=not data.private, inputs=inputs)


@declare_options(CrossValidationSettings)
def evaluate(
    vectors: str | PathLike[str] | TrainingResult,
    controls: TableSource,
    measures: TableSource | Result | None = None,
    **options: Unpack[LiteratureEvaluateKeywords],
) -> Result:
    """Cross-validate disproportionality measures, the literature and both on labelled pairs.

    Parameters
    ----------
    vectors
        The result or the file of `train`, or a text file from Semantic Vectors.
    controls
        A table of drug, event and label (1 or 0).
    measures
        A result of `screen` or `adjust`, or any table of drug, event and numbers. Without it, only
        the literature is evaluated.

    Returns
    -------
    A row for each `model`, with its `auc` and a 95% interval. The supplementary tables are
    `learning_curves`, `ensemble_weights`, `held_out` and `matches`.

    Examples
    --------
    >>> import polars as pl
    >>> drugs = [f"drug {number}" for number in range(10)]
    >>> statements = pl.DataFrame(
    ...     {"subject": drugs, "predicate": "CAUSES", "object": ["bleeding", "rash"] * 5}
    ... )
    >>> controls = pl.DataFrame({"drug": drugs, "event": "bleeding", "label": [1, 0] * 5})
    >>> vectors = train(statements, epochs=20, threads=1)
    >>> evaluate(vectors, controls, repeats=1, curve_points=0).table.select("model", "auc").row()
    ('literature', 1.0)
    """
    settings = CrossValidationSettings.from_options(options)
    labelled = read_labelled_pairs(_get_vector_source(vectors), controls, measures, settings)
    inputs = {"vectors": vectors, "controls": controls, "measures": measures}
    # The report shows the controls and summaries over them, and no count of patients.
    data = cross_validate_models(labelled, settings)
    return finalize_result(data, options, public=True, inputs=inputs)


@declare_options(ExplainSettings)
def explain(
    drug: str,
    event: str,
    statements: TableSource | None = None,
    vectors: str | PathLike[str] | TrainingResult | None = None,
    controls: TableSource | None = None,
    **options: Unpack[LiteratureExplainKeywords],
) -> Result:
    """List what the literature states about a drug and an event, directly and by one other concept.

    Parameters
    ----------
    drug
        The drug's name or concept id.
    event
        The event's name or concept id.
    statements
        SemMedDB's PREDICATION file, or a table or frame of subject, predicate and object.
        Default: the statements that `vectors` were trained on.
    vectors
        The result or the file of `train`, or a text file from Semantic Vectors.
    controls
        A table of drug, event and label. With `vectors`, the most similar pairs are listed.

    Returns
    -------
    A row for each direct statement, two-step path and similar labelled pair. The supplementary
    tables `direct`, `paths` and `similar` hold each kind alone, and `matches` the concepts.

    Examples
    --------
    >>> import polars as pl
    >>> statements = pl.DataFrame(
    ...     {
    ...         "subject": ["aspirin", "prostaglandins"],
    ...         "predicate": ["INHIBITS", "PREVENTS"],
    ...         "object": ["prostaglandins", "ulcer"],
    ...     }
    ... )
    >>> explain("aspirin", "ulcer", statements).table.select("reading", "via").row()
    ('mechanism', 'prostaglandins')
    """
    settings = ExplainSettings.from_options(options)
    vector_source = None if vectors is None else _get_vector_source(vectors)
    data = explain_pair(drug, event, statements, vector_source, controls, settings)
    inputs = {"statements": statements, "vectors": vectors, "controls": controls}
    return finalize_result(data, options, public=True, inputs=inputs)


def _get_vector_source(vectors: object) -> VectorSource:
    if isinstance(vectors, TrainingResult):
        return vectors.vectors
    if not isinstance(vectors, str | PathLike | Vectors):
        actual_type = type(vectors).__name__
        text = t"[[vectors]] takes a path or the result of a call to train, not {actual_type}."
        raise InputError("option_wrong_type", text)
    return vectors
