"""Disclosure control, checked against what a reader can calculate from the visible values."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import noxsift as nx
from noxsift.core.messages import make_info, make_warning
from noxsift.core.result import AttritionStep
from noxsift.reporting.blocks import Table
from noxsift.reporting.html import render_blocks
from noxsift.reporting.privacy import (
    suppress_attrition,
    suppress_contingency_rows,
    suppress_distribution,
    suppress_messages,
)

MIN_COUNT = 5
COUNTS = st.integers(0, 6) | st.integers(0, 60)


def is_small(count):
    return count is not None and 0 < count < MIN_COUNT


@given(st.lists(COUNTS, min_size=1, max_size=7))
def test_no_small_count_of_a_distribution_follows_from_its_total(counts):
    table = pl.DataFrame({"n": counts, "percent": 1.0}).with_row_index("category")
    rows = suppress_distribution(table, MIN_COUNT, {"n": ["percent"]})
    assert rows["n"].is_null().equals(rows["percent"].is_null())
    visible = dict(rows.select("category", "n").drop_nulls().rows())
    hidden = [count for index, count in enumerate(counts) if index not in visible]
    assert all(counts[index] == count and not is_small(count) for index, count in visible.items())
    if not any(map(is_small, counts)):
        assert not hidden
    elif is_small(sum(counts)):
        assert not visible
    else:
        assert len(hidden) >= 2 and sum(hidden) >= MIN_COUNT


def test_each_group_and_each_count_column_is_suppressed_separately():
    table = pl.DataFrame(
        {"group": list("aaabb"), "cases": [20, 10, 2, 30, 40], "others": [9, 9, 9, 3, 50]}
    )
    rows = suppress_distribution(table, MIN_COUNT, {"cases": [], "others": []}, by=["group"])
    assert rows["cases"].to_list() == [20, None, None, 30, 40]
    assert rows["others"].to_list() == [9, 9, 9, None, None]


@given(st.lists(st.lists(COUNTS, min_size=3, max_size=3), min_size=2, max_size=4))
def test_no_small_cell_of_a_contingency_table_follows_from_its_margins(counts):
    cells = [(drug, event, n) for drug, row in enumerate(counts) for event, n in enumerate(row)]
    table = pl.DataFrame(cells, ["drug", "event", "n_cases"], orient="row").with_columns(
        n_exposed=pl.sum("n_cases").over("drug"),
        n_event=pl.sum("n_cases").over("event"),
        n_total=pl.sum("n_cases"),
        ror=1.0,
    )
    margins = {"n_exposed": ["drug"], "n_event": ["event"]}
    rows = suppress_contingency_rows(table, MIN_COUNT, keep=["drug", "event"], margins=margins)
    assert not any(is_small(counts[drug][event]) for drug, event in rows["drug", "event"].rows())
    assert rows["n_cases"].is_null().equals(rows["ror"].is_null())
    visible = rows.drop_nulls()
    for cases, exposed, event, total in visible[list(table.columns[2:6])].rows():
        derived = (exposed - cases, event - cases, total - exposed - event + cases)
        assert not any(map(is_small, (cases, exposed, event, total, *derived)))
    for margin, keys in margins.items():
        remainders = visible.group_by(keys).agg(pl.first(margin) - pl.sum("n_cases"))[margin]
        assert not any(map(is_small, remainders))
    if min(map(min, counts)) >= MIN_COUNT:
        assert visible.height == table.height


@given(st.lists(COUNTS, min_size=1, max_size=5), COUNTS)
def test_no_small_step_follows_from_the_attrition_record(removals, final_count):
    remaining = final_count + sum(removals)
    trail = [AttritionStep("Read", remaining)]
    trail += [AttritionStep("Filter", remaining := remaining - n, n) for n in removals]
    steps = suppress_attrition(trail, MIN_COUNT)
    assert not any(is_small(step.reports) or is_small(step.removed) for step in steps)
    # Propagate every equation `reports before - removed = reports after` that has one unknown.
    totals, removed = [step.reports for step in steps], [step.removed for step in steps]
    for _ in steps:
        for index in range(1, len(steps)):
            if [totals[index - 1], removed[index], totals[index]].count(-1) == 1:
                totals[index - 1], totals[index] = trail[index - 1].reports, trail[index].reports
                removed[index] = trail[index].removed
    assert not any(map(is_small, totals + removed))
    if not any(is_small(step.reports) or is_small(step.removed) for step in trail):
        assert steps == trail


def test_messages_disclose_only_shareable_values_and_no_small_count():
    drug, few, many = "dolutegravir", 2, 40
    private = make_warning("private", t"{drug!r} has {many:count case}. Set [[top=3]].")
    messages = [
        make_info("removed", t"{drug} is rare."),
        private,
        make_warning("nested", t"Failed: {private}", shareable=True),
        make_info("few", t"{few:count report} in {few:count column}.", shareable=True),
        make_info("many", t"{many:count report}.", shareable=True),
    ]
    assert list(map(str, suppress_messages(messages, MIN_COUNT))) == [
        "* has * cases. Set --top 3.",
        "Failed: * has * cases. Set --top 3.",
        "fewer than 5 reports in 2 columns.",
        "40 reports.",
    ]


def test_a_result_is_private_and_has_no_report_unless_its_view_can_suppress_it():
    with pytest.raises(nx.InputError) as caught:
        nx.Result("Cases", pl.DataFrame({"age": [97]})).to_html()
    assert (caught.value.code, caught.value.parameter) == ("private_case_listing", "include_cases")


def test_the_attrition_text_holds_no_count():
    reports = pl.DataFrame({"drug": ["warfarin"] * 3, "event": "Fall"})
    assert not any(character.isdigit() for character in nx.info(reports).trail[0].step)


def build_annotated_rows(key, *rows):
    columns = [key, "n_cases", "n_patients", "n_serious", "n_fatal"]
    return pl.DataFrame(rows, columns, orient="row")


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ((30, 30, 20, 10), [(30, 30, 20, 10)]),
        ((30, 28, 20, 0), [(30, None, 20, 0)]),
        ((30, 20, 27, 2), [(30, 20, None, None)]),
        ((30, 30, 20, 18), [(30, 30, 20, None)]),
        ((30, 2, 30, 0), []),
    ],
)
def test_small_counts_of_patients_and_outcomes_are_withheld(counts, expected):
    table = suppress_contingency_rows(
        build_annotated_rows("drug", ("a", *counts)), 5, keep=["drug"]
    )
    assert [row[1:5] for row in table.rows()] == expected


def test_outcomes_of_nested_rows_do_not_reveal_their_difference():
    rows = [("a", 60, 60, 40, 21), ("b", 40, 40, 30, 20)]

    def list_deaths(key, rows, **options):
        table = suppress_contingency_rows(
            build_annotated_rows(key, *rows), 5, keep=[key], **options
        )
        return table["n_fatal"].to_list()

    assert list_deaths("drug", rows) == [21, 20]
    assert list_deaths("cocktail", rows) == [21, None]
    assert list_deaths("drug", rows, overlapping=pl.col("drug") == "b") == [21, None]
    assert list_deaths("drug", [("a", *row[1:]) for row in rows]) == [None, None]


def test_withheld_outcome_is_marked_in_a_page():
    rows = build_annotated_rows("drug", ("a", 30, 30, 20, 2), ("b", 30, 30, 20, 10))
    page = render_blocks([Table(suppress_contingency_rows(rows, 5, keep=["drug"]))], {})
    assert page.count(">*</td>") == 1
