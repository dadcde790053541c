"""Compares the speed of the literature commands with NumPy and scikit-learn."""

import numpy as np

import noxsift as nx
from benchmarks.evidence_inputs import get_statements
from benchmarks.harness import SHARED_DIRECTORY, print_row, time_call

OMOP_FILES = ["2012_OMOPquery_subset.txt.gz", "OMOPlabsandqueries.txt", "OMOPdispro.txt"]


def compare_training():
    trained = nx.literature.train(get_statements(2_000_000), epochs=1, subsample=0)
    statement_count, seconds = trained.table.select("trained", "seconds").row()
    throughput, numpy_throughput = statement_count / seconds, measure_numpy_throughput()
    print_row(
        f"Train on {statement_count:,} simulated statements",
        f"{throughput:,.0f} a second, {throughput / numpy_throughput:.0f} times NumPy",
        f"NumPy on unpacked bits, one thread: {numpy_throughput:,.0f}",
    )


def measure_numpy_throughput(statement_count=500, concept_count=2000):
    """Return the statements per second of a direct NumPy implementation of the same updates."""
    rng = np.random.default_rng(0)
    semantic, context = rng.standard_normal((2, concept_count, 8000), np.float32)
    predicate = np.sign(semantic[0])

    def train_epoch():
        # The first candidate is the true object, and the other five are negative samples.
        for subject, *candidates in rng.integers(concept_count, size=(2 * statement_count, 7)):
            query = np.sign(semantic[subject]) * predicate
            for index, candidate in enumerate(candidates):
                candidate_signs = np.sign(context[candidate])
                if weight := (index == 0) - max(0.0, float(query @ candidate_signs) / 8000):
                    semantic[subject] += weight * candidate_signs * predicate
                    context[candidate] += weight * query

    return statement_count / time_call(train_epoch, 1)


def compare_cross_validation():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    from noxsift.analyses.literature.pairs import read_labelled_pairs
    from noxsift.analyses.literature.settings import PairModelSettings

    paths = [SHARED_DIRECTORY / "data/literature" / name for name in OMOP_FILES]
    pairs = read_labelled_pairs(*paths, PairModelSettings(paper=True)).select_complete(5)
    designs = [pairs.features.measures, pairs.features.bits]

    def run_liblinear():
        model = LogisticRegression(l1_ratio=1, solver="liblinear")
        for design in (*designs, np.hstack(designs)):
            for seed in range(10):
                folds = StratifiedKFold(shuffle=True, random_state=seed)
                cross_val_predict(model, design, pairs.labels, cv=folds, n_jobs=2)

    options = {"paper": True, "repeats": 10, "curve_points": 0}
    seconds = time_call(lambda: nx.literature.evaluate(*paths, **options), 2)
    peer_seconds = time_call(run_liblinear, 1)
    print_row(
        "OMOP, the paper's models, 10 repeats of 5 folds",
        f"{seconds:.2f} s",
        f"scikit-learn's liblinear, as the paper's code calls it: {peer_seconds:.1f} s",
    )


def run_benchmark():
    compare_training()
    if SHARED_DIRECTORY.is_dir():
        compare_cross_validation()
