import numpy as np
import polars as pl
import pytest

import noxsift as nx
from noxsift.simulation.drug_lists import (
    convert_to_name_lists,
    simulate_drug_counts,
    simulate_drug_lists,
)


@pytest.fixture(scope="session")
def real_reports(shared):
    return nx.read(shared / "data/cocktails/faers_myopathy.parquet")


@pytest.fixture(scope="session")
def flat_reports():
    """60,000 simulated reports with a `sex`, of 40 drugs without classes. x00 is the commonest."""
    rng = np.random.default_rng(5)
    matrix = simulate_drug_lists(simulate_drug_counts(60_000, rng), 40, rng)
    drugs = convert_to_name_lists(matrix, [f"x{number:02}" for number in range(40)])
    # Women take x05 far more often than men.
    is_female = rng.random(60_000) < np.where(drugs.list.contains("x05"), 0.95, 0.3)
    return nx.read(pl.DataFrame({"drugs": drugs, "sex": np.where(is_female, "F", "M")}))
