import polars as pl

import noxsift as nx
from tests.result_checks import assert_result_is_portable


def test_a_small_study_recovers_the_strong_combinations(tmp_path):
    result = nx.reproduce("cocktails", reports=100_000, repeats=1, null_runs=6, out=tmp_path)
    exact = pl.read_csv(tmp_path / "recovery.csv").filter(search="exact findings")
    assert exact["data"].to_list() == ["D1", "D2", "D3", "D4"]
    assert exact["recovered"].sum() >= 6
    precision = dict(pl.read_csv(tmp_path / "scores.csv")["measure", "average_precision"].rows())
    assert precision["score"] > precision["rr"]
    runs = pl.read_csv(tmp_path / "null_runs.csv")
    assert runs["p_adjusted"].median() > 0.1 > runs["q_empirical"].median()
    assert (tmp_path / "index.html").read_text("utf-8").count("<svg") == 2
    assert_result_is_portable(result, tmp_path)
