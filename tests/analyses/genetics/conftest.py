import pytest

import noxsift as nx


@pytest.fixture(scope="session")
def simulation_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("atlas")
    nx.simulate("atlas", out=directory, seed=11)
    return directory


@pytest.fixture(scope="session")
def atlas(simulation_directory):
    return nx.genetics.build(simulation_directory / "atlas.toml").table


@pytest.fixture(scope="session")
def classification(simulation_directory, atlas):
    anchors, gold = simulation_directory / "anchors.csv", simulation_directory / "gold.csv"
    return nx.genetics.classify(atlas, anchors, gold, runs=20)
