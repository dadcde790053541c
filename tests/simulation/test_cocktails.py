import polars as pl
import pytest

import noxsift as nx
from noxsift.simulation.cocktails.datasets import COCKTAIL_SIZES


@pytest.mark.parametrize("kind", COCKTAIL_SIZES)
def test_the_truth_table_matches_the_written_reports(noxsift, tmp_path, kind):
    assert noxsift("simulate", kind, "--reports", 30_000, "--out", tmp_path / "d.csv").status == 0
    truth = pl.read_csv(tmp_path / "d_truth.csv")
    scored = nx.score(tmp_path / "d.csv", cocktails=tmp_path / "d_truth.csv").table
    assert scored["size"].to_list() == list(COCKTAIL_SIZES[kind])
    assert scored.select("cocktail", "n_exposed", "n_cases").equals(
        truth.select("cocktail", "n_exposed", "n_cases")
    )
    assert scored["n_exposed"].to_list() == pytest.approx([300] * 4, rel=0.2)


def test_a_custom_tree_is_used_unless_it_is_too_small(tmp_path):
    tree = tmp_path / "tree.csv"
    pl.DataFrame(
        {"child": [f"x{i}" for i in range(90)], "parent": [f"class {i // 3}" for i in range(90)]}
    ).write_csv(tree)
    truth = nx.simulate("d1", tree=tree, reports=1000).tables["truth"]
    assert all(member.startswith("class") for members in truth["members"] for member in members)
    tree.write_text("child,parent\nx,y\n")
    with pytest.raises(nx.InputError) as error:
        nx.simulate("d1", tree=tree)
    assert (error.value.code, error.value.message.values["member_count"]) == ("tree_too_small", 10)
