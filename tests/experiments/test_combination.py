import polars as pl

import noxsift as nx
from tests.result_checks import assert_result_is_portable


def test_the_default_combination_beats_each_source(tmp_path):
    result = nx.reproduce("combination", reports=60_000, people=150_000, repeats=1, out=tmp_path)
    assert result.find_messages("simulated_data")[0].severity == "warning"
    rows = pl.read_csv(tmp_path / "combination.csv").rows()
    auc = {(scores, method): value for scores, method, value, *_ in rows}
    assert len(auc) == 13
    for scores in ("plain", "MCEM"):
        best_single_source = max(auc[scores, "reports alone"], auc["none", "records alone"])
        assert auc[scores, "calibrated with controls"] > best_single_source
        assert auc[scores, "calibrated"] > best_single_source
    # All methods are evaluated on the same pairs, without the 100 calibration controls.
    overall = pl.read_csv(tmp_path / "evaluations.csv").filter(event="overall")
    assert (overall["n_positive"] + overall["n_negative"]).unique().item() <= 600 - 100
    assert "<svg" in (tmp_path / "index.html").read_text("utf-8")
    assert_result_is_portable(result, tmp_path)
