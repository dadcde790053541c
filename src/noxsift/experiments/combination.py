"""Compares methods that combine reports with health records (Xiao et al. 2018)."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import polars as pl

from noxsift.api.combine import combine
from noxsift.api.disproportionality import adjust, screen
from noxsift.api.evaluation import evaluate
from noxsift.api.records import records
from noxsift.api.reports import read
from noxsift.core.columns import Column, index_columns
from noxsift.core.messages import make_info, make_warning
from noxsift.core.progress import track_progress
from noxsift.core.result import AnalysisKind, ResultData
from noxsift.experiments.settings import CombinationExperimentSettings
from noxsift.io.atomic import create_temporary_directory
from noxsift.simulation.records.cdm import write_cdm
from noxsift.simulation.records.two_sources import OUTCOMES, simulate_two_sources

COLUMNS = index_columns(
    Column("scores", "text", "Report scores", "plain: from screen. MCEM: from adjust."),
    Column("combination", "text", "Method", "One source alone, or the combination method."),
    Column("auc", "number", "AUC", "Area under the ROC curve, averaged over the repeats."),
    Column("auc_min", "number", "Lowest AUC", "The lowest AUC of the repeats."),
    Column("auc_max", "number", "Highest AUC", "The highest AUC of the repeats."),
    Column("paper_auc", "number", "Paper's AUC", "The AUC on the paper's own, real data."),
)
_PAIR_KEYS = ["drug", "event"]
_CALIBRATION_CONTROL_COUNT = 100
_RECORDS_ALONE, _REPORTS_ALONE = "records alone", "reports alone"
# Tables 2 and 5 of the paper.
_PAPER_AUCS = pl.DataFrame(
    [
        ("plain", _REPORTS_ALONE, 0.6787),
        ("plain", "rank", 0.5176),
        ("plain", "pooled", 0.7540),
        ("MCEM", _REPORTS_ALONE, 0.7225),
        ("MCEM", "rank", 0.6290),
        ("MCEM", "pooled", 0.7584),
        ("MCEM", "weighted", 0.8606),
    ],
    schema=["scores", "combination", "paper_auc"],
    orient="row",
)


def compare_combinations(settings: CombinationExperimentSettings) -> ResultData:
    runs = []
    with track_progress("Simulating and comparing", settings.repeats) as advance:
        for repeat in range(1, settings.repeats + 1):
            rng = np.random.default_rng([settings.seed, repeat])
            runs.append(pl.concat(_evaluate_methods(settings, rng)).with_columns(repeat=repeat))
            advance()
    evaluations, keys = pl.concat(runs), ["scores", "combination"]
    table = (
        evaluations.filter(event="overall")
        .group_by(keys, maintain_order=True)
        .agg(pl.mean("auc"), auc_min=pl.min("auc"), auc_max=pl.max("auc"))
        .join(_PAPER_AUCS, on=keys, how="left", maintain_order="left")
    )
    single_sources = table.filter(pl.col("combination").is_in([_RECORDS_ALONE, _REPORTS_ALONE]))
    caveat = (
        t"All data here are simulated. The paper's claims data are not public, so compare the "
        t"ranking of the methods with the paper's, not the values."
    )
    control_count = _CALIBRATION_CONTROL_COUNT
    design = (
        t"{control_count} negative controls are held out for calibration. Every method is "
        t"evaluated on the other pairs that both sources estimate."
    )
    return ResultData(
        "Methods that combine reports with health records, on simulated data",
        table,
        {"evaluations": evaluations},
        settings.to_dict(),
        messages=[make_warning("simulated_data", caveat), make_info("controls_held_out", design)],
        columns=COLUMNS,
        analysis=AnalysisKind.COMBINATION_EXPERIMENT,
        details={"single_source_auc": single_sources["auc"].max()},
    )


def _evaluate_methods(
    settings: CombinationExperimentSettings, rng: np.random.Generator
) -> Iterator[pl.DataFrame]:
    dataset = simulate_two_sources(settings.reports, settings.people, rng)
    threads = settings.threads
    with create_temporary_directory() as directory:
        write_cdm(dataset.cdm, directory)
        claims = records(directory, pairs=dataset.truth, source="records", threads=threads).table
    pairs = dataset.truth.join(claims.drop_nulls("se"), _PAIR_KEYS, "semi", maintain_order="left")
    negatives = pairs.filter(label=0)
    controls = negatives[rng.permutation(negatives.height)[:_CALIBRATION_CONTROL_COUNT]]
    test_pairs = pairs.join(controls, _PAIR_KEYS, "anti", maintain_order="left")

    def evaluate_method(scores: str, method: str, estimates: pl.DataFrame) -> pl.DataFrame:
        rows = estimates.select(*_PAIR_KEYS, "log_estimate")
        return evaluate(rows, controls=test_pairs, measure="log_estimate").table.select(
            pl.lit(scores).alias("scores"),
            pl.lit(method).alias("combination"),
            *("event", "auc", "auc_lower", "auc_upper", "n_positive", "n_negative"),
        )

    yield evaluate_method("none", _RECORDS_ALONE, claims)
    scorers: dict[str, Callable[..., ResultData]] = {
        "plain": screen,
        "MCEM": partial(adjust, method="mcem"),
    }
    reports = read(dataset.reports)
    for name, scorer in scorers.items():
        # A year without a case is evidence too, so min_cases is 0.
        score = partial(scorer, reports, event=OUTCOMES, min_cases=0, threads=threads)
        yield evaluate_method(name, _REPORTS_ALONE, score().table)
        yearly = score(by="year").table.join(pairs, _PAIR_KEYS, "semi", maintain_order="left")
        sources = {"reports": yearly, "records": claims}
        for method in ("rank", "pooled", "weighted", "calibrated"):
            combined = combine(sources, method=method, threads=threads)
            yield evaluate_method(name, method, combined.table)
        combined = combine(sources, controls=controls, threads=threads)
        yield evaluate_method(name, "calibrated with controls", combined.table)
