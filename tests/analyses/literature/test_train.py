import pickle
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.analyses.literature import sampling
from noxsift.analyses.literature.holdout import evaluate_holdout
from noxsift.analyses.literature.settings import TrainSettings
from noxsift.stats.embeddings.binary_vectors import compute_similarity
from tests.result_checks import assert_result_is_portable

# Model-labelled from the drugs' names.
DRUG_CLASSES = [
    ["Amodiaquine", "Chloroguanide", "Chloroquine", "Daraprim", "Primaquine", "co-artemether"],
    ["Aspirin", "Indomethacin"],
    ["Hydrocortisone", "Adrenal Cortex Hormones", "Steroids"],
    ["Acetylcysteine", "Thioctic Acid", "alpha Tocopherol", "ascorbate"],
    ["Cyclosporine", "Methotrexate", "TNFR-Fc fusion protein"],
    ["Dinoprostone", "Epoprostenol"],
    ["Penicillins", "Trimethoprim-Sulfamethoxazole Combination"],
    ["Copper", "Zinc", "Iron"],
    ["Malaria Vaccines", "Diphtheria-Tetanus-Pertussis Vaccine", "Toxoids"],
]


def compute_nearest_neighbor_accuracy(vectors, classes):
    names = vectors.concepts["concept"].to_list()
    labels = np.array([label for label, drugs in enumerate(classes) for _ in drugs])
    bits = vectors.semantic[[names.index(drug) for drugs in classes for drug in drugs]]
    similarities = compute_similarity(bits[:, None], bits[None]) - 2 * np.eye(len(bits))
    return np.mean(labels[similarities.argmax(axis=1)] == labels)


def test_real_statements_group_drugs_and_outrank_frequency(shared):
    path = shared / "data/semmed/predication_counts.parquet"
    trained = nx.literature.train(path, dimensions=4096, epochs=1, holdout=0.05, threads=1)
    vector_auc, frequency_auc = trained.tables["holdout"]["auc"]
    assert vector_auc > frequency_auc + 0.02
    # Random vectors would score 0.1.
    assert compute_nearest_neighbor_accuracy(trained.vectors, DRUG_CLASSES) >= 0.7


@pytest.mark.parametrize("options", [{}, {"paper": True, "subsample": 0}])
def test_simulated_classes_are_recovered_on_two_threads(dataset, options):
    options = {"dimensions": 1024, "epochs": 10, "threads": 2, **options}
    vectors = nx.literature.train(dataset.statements, **options).vectors
    classes = [[f"Drug {number}" for number in range(first, 72, 6)] for first in range(6)]
    assert compute_nearest_neighbor_accuracy(vectors, classes) >= 0.95


def test_vectors_depend_on_the_seed_but_not_on_row_order_or_aggregation(dataset):
    aggregated = dataset.statements.group_by("subject", "predicate", "object").len("count")
    same_seed, other_seed = (
        nx.literature.train(aggregated, dimensions=1024, threads=1, seed=seed).vectors.semantic
        for seed in (1, 2)
    )
    assert (same_seed == dataset.trained.vectors.semantic).all()
    assert (other_seed != same_seed).any()


def test_epoch_draws_each_triple_as_often_as_the_subsampling_formula_says(monkeypatch):
    triples, counts = np.array([[0, 0, 1], [1, 0, 2]]), np.array([900, 100])
    mentions, thresholds = np.array([900, 1000, 100]), sampling.SubsampleThresholds(0.1, 0.4)
    draws = sampling.compute_expected_draws(triples, counts, mentions, 1000, thresholds)
    keep_rates = np.sqrt([0.1 / 0.45, 0.1 / 0.5])
    assert draws == pytest.approx(
        [900 * np.sqrt(0.4 / 0.9) * keep_rates.prod(), 100 * keep_rates[1]]
    )
    monkeypatch.setattr(sampling, "SHUFFLE_BUFFER_SIZE", 50)
    indices = np.concatenate(list(sampling.sample_epoch(draws, np.random.default_rng(0))))
    assert np.abs(np.bincount(indices) - draws).max() < 1


def test_negatives_have_the_same_semantic_type_unless_it_is_small():
    type_names = ["dsyn"] * 12 + ["phsu"] * 10 + ["rare", None]
    types = pl.DataFrame({"index": range(24), "type": type_names, "mentions": 1.0})

    def list_negatives(concept, **options):
        pools, members = sampling.build_negative_pools(types, 24, TrainSettings(**options))
        pool = pools.items[pools.indptr[concept]]
        return members.items[members.indptr[pool] : members.indptr[pool + 1]].tolist()

    assert (list_negatives(0), list_negatives(12)) == (list(range(12)), list(range(12, 22)))
    assert list_negatives(22) == list_negatives(23) == list(range(24))
    assert list_negatives(0, untyped_negatives=True) == list(range(24))


def test_holdout_ranks_match_a_manual_calculation():
    # The query vector is zero, so the context vector with the fewest set bits ranks first.
    context = np.array([[0], [0b11], [0], [0b1], [0b11], [0b111]], np.uint64)
    space = SimpleNamespace(
        semantic=SimpleNamespace(bits=np.zeros_like(context)),
        context=SimpleNamespace(bits=context),
        predicates=np.zeros((2, 1), np.uint64),
    )
    triples, counts = np.array([[0, 0, 1], [0, 0, 2], [3, 0, 4]]), np.array([9, 1, 1])
    types = pl.DataFrame({"index": range(6), "type": ["drug", *["event"] * 5], "mentions": 1.0})
    table = evaluate_holdout(space, triples, counts, np.array([0]), types, np.random.default_rng(0))
    # The target is 1. Concept 2 is also a true object, so the distractors are 3, 4 and 5.
    assert table.rows() == [
        ("vectors", 1, pytest.approx(1 - 1.5 / 3), pytest.approx(1 / 2.5), 1),
        ("concept frequency", 1, pytest.approx(1 - 2.5 / 3), pytest.approx(1 / 3.5), 1),
    ]


def test_frequency_limits_exclude_concepts(dataset):
    rare = pl.DataFrame({"subject": "Rare", "predicate": "AFFECTS", "object": "Patients"})
    frequent = rare.with_columns(subject=pl.lit("Drug 1"), count=5000)
    frame = pl.concat([dataset.statements, rare, frequent], how="diagonal_relaxed")
    frame = frame.with_columns(pl.col("count").fill_null(1))
    trained = nx.literature.train(frame, dimensions=64, max_frequency=1000)
    assert not {"Rare", "Patients", "Drug 1"} & set(trained.vectors.concepts["concept"])
    [message] = trained.find_messages("frequent_concepts_excluded")
    assert message.values["names"] == ["Drug 1", "Patients"]


def test_pickling_keeps_the_vectors_and_json_does_not(dataset, tmp_path):
    assert_result_is_portable(dataset.trained, tmp_path)
    unpickled = pickle.loads(pickle.dumps(dataset.trained))
    assert nx.literature.explain("Drug 1", "Bleeding", vectors=unpickled).tables["paths"].height
    loaded = nx.load_result(dataset.trained.write(tmp_path / "log.json"))
    with pytest.raises(nx.InputError) as error:
        nx.literature.evaluate(loaded, dataset.controls)
    assert (error.value.code, error.value.parameter) == ("option_wrong_type", "vectors")


def test_cancelled_training_writes_no_file(dataset, tmp_path):
    def cancel_training(event):
        if event.description == "Training" and event.completed:
            raise nx.CancelledError

    with pytest.raises(nx.CancelledError):
        nx.literature.train(dataset.statements, out=tmp_path / "v.npz", progress=cancel_training)
    assert not any(tmp_path.iterdir())


def test_rejected_run_preserves_existing_files(noxsift, dataset, tmp_path):
    dataset.statements.write_csv(source := tmp_path / "statements.csv")
    command = ["literature", "train", source, "--dimensions", 128, "--out"]
    assert noxsift(*command, tmp_path / "v.npz").status == 0
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "--subsample 0" in noxsift(*command, tmp_path / "v.npz", "--paper").err
    assert "is a directory" in noxsift(*command, tmp_path).err
    assert "for the vectors" in noxsift(*command, tmp_path / "v.csv").err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected
