from collections import Counter
from itertools import combinations

import polars as pl
import pytest
from scipy.stats.contingency import relative_risk

import noxsift as nx
from noxsift.analyses.disproportionality import drug_pairs
from tests.analyses.disproportionality.reference import compute_reference_ic


def test_lists_every_pair_with_a_case(atc_reports):
    table = nx.screen(atc_reports, drug_pairs=True, min_cases=2).table
    reports = [(set(drugs), set(events)) for drugs, events in atc_reports["drugs", "events"].rows()]
    cases = Counter(
        (*pair, event)
        for drugs, events in reports
        for pair in combinations(sorted(drugs), 2)
        for event in events
    )
    actual = {row[:3]: row[3] for row in table["drug", "drug_2", "event", "n_cases"].rows()}
    assert actual == {triple: count for triple, count in cases.items() if count >= 2}


def test_measures_equal_their_definitions(atc_reports):
    table = nx.screen(atc_reports, drug_pairs=True, min_cases=2, strata="none").table
    assert table["prr_signal"].any() and not table["prr_signal"].all()
    for row in pl.concat([table.head(4), table.gather_every(30)]).iter_rows(named=True):
        first, second = (atc_reports["drugs"].list.contains(x).to_numpy() for x in row["members"])
        is_case, both = atc_reports["events"].list.contains(row["event"]).to_numpy(), first & second
        risks = [
            is_case[mask].mean() for mask in (~first & ~second, first & ~second, second & ~first)
        ]
        neither, first_odds, second_odds = (risk / (1 - risk) for risk in risks)
        odds = max(neither, first_odds) + max(neither, second_odds) - neither
        expected = {"n_exposed": both.sum(), "n_event": is_case.sum(), "n_total": len(is_case)}
        expected["expected"] = both.sum() * is_case.mean()
        expected["expected_additive"] = both.sum() * odds / (1 + odds)
        omega = compute_reference_ic(row["n_cases"], expected["expected_additive"])
        expected |= zip(("omega", "omega_lower", "omega_upper"), omega, strict=True)
        pair, *singles = (
            relative_risk(
                is_case[mask].sum(), mask.sum(), is_case[~mask].sum(), (~mask).sum()
            ).confidence_interval()
            for mask in (both, first, second)
        )
        expected["css"] = pair.low / max(interval.high for interval in singles)
        assert {name: row[name] for name in expected} == pytest.approx(expected)
        assert row["prr_signal"] == (pair.low > max(interval.low for interval in singles))
        assert row["signal"] == (expected["omega_lower"] > 0)


def test_finds_a_simulated_interaction(atc_reports):
    has_both = pl.col("drugs").list.contains("C10AA05") & pl.col("drugs").list.contains("J01FA09")
    has_event = has_both & (pl.col("age") > 50)
    reports = atc_reports.with_columns(
        events=pl.when(has_event).then(pl.lit(["e05"])).otherwise("events")
    )
    result = nx.screen(reports, drug_pairs=True, include_cases=True)
    best = result.table.row(0, named=True)
    assert (best["cocktail"], best["event"]) == ("C10AA05+J01FA09", "e05")
    assert best["signal"] and best["prr_signal"] and best["css"] > 1
    assert "C10AA05+J01FA09 · e05" in result.to_html()
    assert (
        "<svg"
        in nx.screen(reports, drug_pairs=True, event="e05", by="year", include_cases=True).to_html()
    )


def test_a_class_is_not_paired_with_its_own_drugs(atc_reports):
    table = nx.screen(atc_reports, drug_pairs=True, drug="C10AA", event="e00").table
    partners = set(table["members"].explode()) - {"C10AA"}
    assert partners == {"A02BC01", "C10AB04", "J01FA09", "N02BA01", "N02BE01"}


def test_single_drugs_have_no_pairs(atc_reports):
    result = nx.screen(atc_reports.with_columns(pl.col("drugs").list.head(1)), drug_pairs=True)
    assert result.table.is_empty() and result.find_messages("no_drug_pairs")
    assert "0 signals" in result.to_html()


def test_too_many_rows_are_rejected(atc_reports, monkeypatch):
    monkeypatch.setattr(drug_pairs, "MAX_PAIR_ROWS", 10)
    with pytest.raises(nx.InputError) as error:
        nx.screen(atc_reports, drug_pairs=True)
    assert error.value.code == "too_many_result_rows"
