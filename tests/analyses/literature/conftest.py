from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import noxsift as nx


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Simulated literature on six drug classes, each of which causes one of two events or none.

    No statement links a drug to an event directly, and the measures are a weak independent signal.
    """
    rng = np.random.default_rng(0)
    rows = [
        (f"Drug {drug}", "INHIBITS", f"Target {drug % 6}-{rng.integers(5)}", rng.integers(1, 900))
        for drug in range(72)
        for _ in range(12)
    ]
    events = ["Liver Failure, Acute", "Bleeding"]
    rows += [
        (f"Target {drug_class}-{target}", "AFFECTS", events[drug_class % 2], 1000)
        for drug_class in range(4)
        for target in range(5)
    ]
    statements = pl.DataFrame(rows, ["subject", "predicate", "object", "pmid"], orient="row")
    pairs = [
        (f"Drug {drug}", event, int(drug % 6 in (index, index + 2)))
        for drug in range(72)
        for index, event in enumerate(events)
    ]
    controls = pl.DataFrame(pairs, ["drug", "event", "label"], orient="row")
    prr = np.exp(controls["label"].to_numpy() + rng.normal(size=controls.height))
    vectors_path = tmp_path_factory.mktemp("literature") / "vectors.npz"
    return SimpleNamespace(
        statements=statements,
        controls=controls,
        measures=controls.select("drug", "event", prr=pl.Series(prr)),
        vectors_path=vectors_path,
        trained=nx.literature.train(statements, out=vectors_path, dimensions=1024, threads=1),
    )
