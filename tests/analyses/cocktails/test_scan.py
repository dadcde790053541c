import json
import subprocess
import sys
import time

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import false_discovery_control

import noxsift as nx
from noxsift.analyses.cocktails import scan
from noxsift.analyses.cocktails.execution import executors, permutations
from noxsift.analyses.cocktails.execution.checkpoint import delete_checkpoints
from noxsift.core.errors import CancelledError
from tests.analyses.cocktails.helpers import (
    MIXED_CAUSES,
    assert_raises_code,
    assert_scans_equal,
    simulate_events,
)
from tests.result_checks import assert_result_is_portable

SCAN = {"all_events": True, "max_size": 2, "permutations": 99, "threads": 1}
UNTESTED_SCAN = SCAN | {"permutations": 0}


@pytest.fixture(scope="module")
def reports():
    return nx.read(simulate_events(MIXED_CAUSES))


@pytest.fixture(scope="module")
def scan_result(reports):
    return nx.cocktails(reports, include_cases=True, **SCAN)


@pytest.mark.parametrize("options", [{}, {"strata": "sex"}, {"with_": "X02"}])
def test_each_event_has_the_findings_of_its_own_search(reports, options):
    options = {"permutations": 0, "threads": 1, **options}
    table = nx.cocktails(reports, all_events=True, **options).table
    assert table["q"].is_null().all()
    for event in reports.terms.names[:7]:
        expected = nx.cocktails(reports, event=event, **options).table
        actual = table.filter(event=event).select(expected.columns)
        assert_frame_equal(actual, expected, check_exact=True)


def test_signals_come_first_and_q_equals_benjamini_hochberg(scan_result):
    table, events = scan_result.table, scan_result.tables["events"]
    assert table["signal"].is_sorted(descending=True)
    assert {("e000", "x01"), ("e001", "x02+x04")} <= set(table.filter("signal")[:, :2].rows())
    assert events.height == len(MIXED_CAUSES)
    np.testing.assert_allclose(events["q"], false_discovery_control(events["p_adjusted"]))
    assert (table["q"] >= table["p_adjusted"]).all()
    assert table.filter(~pl.col("signal"), pl.col("verdict").str.starts_with("more")).is_empty()


def test_only_findings_that_could_pass_get_more_permutations(scan_result):
    table = scan_result.table
    assert table.filter(pl.col("permutations") > 99, "signal").height
    assert (table.filter(pl.col("p_adjusted") > 0.3)["permutations"] <= 99).all()


def test_a_single_signal_among_many_events_gets_enough_permutations():
    """Neither 99 permutations nor the Bonferroni bound can reach the threshold of 0.05 / 60."""
    signal = pl.DataFrame({"drugs": [["x00", "x01", "x02"]] * 3, "events": [["rare"]] * 3})
    data = pl.concat([simulate_events([None] * 59, case_count=5), signal], how="diagonal")
    data = data.drop("sex")
    first = nx.cocktails(data, **SCAN | {"max_size": 3, "min_cases": 2}).table.row(0, named=True)
    assert (first["event"], first["signal"]) == ("rare", True)
    assert first["permutations"] > 1200


def test_events_can_be_limited_and_grouped(reports, tmp_path):
    counts = np.bincount(reports.event_matrix.indices)
    events = nx.cocktails(reports, min_event_cases=40, **UNTESTED_SCAN).tables["events"]
    assert sorted(events["n_event"]) == sorted(counts[counts >= 40])
    groups = tmp_path / "groups.csv"
    groups.write_text("group,term\nboth,e000\nboth,e001\nother,e007\n")
    data = simulate_events(MIXED_CAUSES)
    result = nx.cocktails(data, event_groups=groups, event_level="group", **UNTESTED_SCAN)
    has_either = data["events"].list.set_intersection(["e000", "e001"]).list.len() > 0
    expected = {"both": has_either.sum(), "other": counts[7]}
    assert dict(result.tables["events"]["event", "n_event"].rows()) == expected


def test_known_interactions_are_marked_for_their_own_event(reports, tmp_path):
    known = tmp_path / "known.csv"
    known.write_text("cocktail,event\nx02+x04,E001\nx01,e005\n")
    table = nx.cocktails(reports, known=known, **UNTESTED_SCAN).table
    assert table.filter("known")[:, :2].rows() == [("e001", "x02+x04")]


def test_a_scan_without_findings_still_lists_its_events():
    data = pl.DataFrame({"drugs": [["a"]] * 20, "events": [["x"], ["y"]] * 10})
    result = nx.cocktails(data, all_events=True)
    assert result.table.is_empty()
    assert result.tables["events"]["event", "q"].rows() == [("x", 1.0), ("y", 1.0)]
    assert "0 signals" in result.to_html()


def test_the_report_names_the_signals(scan_result, tmp_path):
    document = scan_result.to_html()
    assert f"{scan_result.table['signal'].sum()} signals" in document
    assert "e001: x02 + x04" in document
    assert_result_is_portable(scan_result, tmp_path)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"all_events": True, "event": "e000"}, "event_with_scan"),
        ({"all_events": True, "all": True}, "option_not_applicable"),
        ({"event": "e000", "checkpoint": "directory"}, "option_not_applicable"),
        ({"all_events": True, "min_event_cases": 9999}, "no_events_to_scan"),
        ({"all_events": True, "with_": "nothing"}, "unknown_drug"),
    ],
)
def test_invalid_options_are_rejected(reports, options, code):
    with assert_raises_code(code):
        nx.cocktails(reports, **options)


def test_worker_processes_give_the_same_result(reports, scan_result, monkeypatch):
    monkeypatch.setattr(executors, "_POOL_START_DELAY_SECONDS", 0)
    monkeypatch.setattr(scan, "_MIN_TASK_COUNT", 2)
    assert_scans_equal(nx.cocktails(reports, **SCAN | {"threads": 2}), scan_result)


def test_cancellation_stops_the_worker_processes(reports, monkeypatch):
    monkeypatch.setattr(executors, "_POOL_START_DELAY_SECONDS", 0)
    existing, workers = set(psutil.Process().children()), set()

    def cancel_after_first_event(event):
        if event.completed and not event.finished:
            children = set(psutil.Process().children()) - existing
            workers.update(child for child in children if "LokyProcess" in str(child.cmdline()))
            raise CancelledError

    with pytest.raises(CancelledError):
        nx.cocktails(reports, progress=cancel_after_first_event, **SCAN | {"threads": 2})
    assert len(workers) == 2
    assert not psutil.wait_procs(workers, timeout=10)[1]


class InterruptingSpy:
    """Replaces a function, counts its calls, and raises KeyboardInterrupt after `limit` calls."""

    def __init__(self, monkeypatch, module, name):
        self.function, self.call_count, self.limit = getattr(module, name), 0, None
        monkeypatch.setattr(module, name, self)

    def __call__(self, *arguments):
        if self.call_count == self.limit:
            raise KeyboardInterrupt
        self.call_count += 1
        return self.function(*arguments)


def test_an_interrupted_scan_resumes_without_repeating_work(
    reports, scan_result, tmp_path, monkeypatch
):
    events = InterruptingSpy(monkeypatch, scan, "analyze_event")
    batches = InterruptingSpy(monkeypatch, permutations, "_find_maxima")
    nx.cocktails(reports, **SCAN)
    batch_count, events.call_count, batches.call_count = batches.call_count, 0, 0
    for spy, limit in ((events, 5), (batches, batch_count - 2)):
        spy.limit = limit
        with pytest.raises(KeyboardInterrupt):
            nx.cocktails(reports, checkpoint=tmp_path, **SCAN)
        spy.limit = None
    (log,) = tmp_path.glob("*/draws.jsonl")
    log.write_text(log.read_text() + "\n[3, 0, 99, 1")
    resumed = nx.cocktails(reports, checkpoint=tmp_path, **SCAN)
    assert_scans_equal(resumed, scan_result)
    assert (events.call_count, batches.call_count) == (len(MIXED_CAUSES), batch_count)
    assert resumed.find_messages("scan_resumed")[0].values == {"event_count": 12}
    next(tmp_path.glob("*/00001.parquet")).write_bytes(b"")
    assert_scans_equal(nx.cocktails(reports, checkpoint=tmp_path, **SCAN), scan_result)
    assert events.call_count == len(MIXED_CAUSES) + 1


def test_other_data_or_settings_do_not_resume_from_a_checkpoint(reports, tmp_path):
    options = UNTESTED_SCAN | {"checkpoint": tmp_path}
    nx.cocktails(reports, **options)
    for data, change in ((reports, {"top": 1}), (reports.select(sex="female"), {})):
        assert not nx.cocktails(data, **options | change).find_messages("scan_resumed")
    assert nx.cocktails(reports, **options | {"threads": 3}).find_messages("scan_resumed")


def test_the_command_deletes_only_the_checkpoint_files_that_it_wrote(noxsift, tmp_path):
    data, checkpoint = tmp_path / "reports.parquet", tmp_path / "scan.csv.checkpoint"
    simulate_events(MIXED_CAUSES[:3]).write_parquet(data)
    nx.cocktails(data, checkpoint=checkpoint, **SCAN)
    (scan_directory,) = checkpoint.iterdir()
    (lookalike := checkpoint / "0123456789abcdef").mkdir()
    user_files = [checkpoint / "notes.txt", checkpoint / ("f" * 16), scan_directory / "notes.txt"]
    user_files.append(lookalike / "draws.jsonl")
    for path in user_files:
        path.write_text("mine")
    for path in (scan_directory / "99999.parquet", lookalike / "00000.parquet"):
        pl.DataFrame({"value": [1]}).write_parquet(path)
        user_files.append(path)
    options = ["--all-events", "--max-size", 2, "--permutations", 99, "--threads", 1]
    completed = noxsift("cocktails", data, *options, "--out", tmp_path / "scan.csv")
    assert (completed.status, "Resumed" in completed.err) == (0, True)
    assert {path for path in checkpoint.rglob("*") if path.is_file()} == set(user_files)


def test_a_killed_command_leaves_no_workers_and_resumes(tmp_path):
    data, output = tmp_path / "reports.parquet", tmp_path / "scan.json"
    simulate_events(MIXED_CAUSES * 10).write_parquet(data)
    setup = f"import {executors.__name__} as executors; executors._POOL_START_DELAY_SECONDS = 0"
    command = [sys.executable, "-c", f"{setup}; from noxsift.cli.main import main; main()"]
    command += ["cocktails", data, "--all-events", "--permutations", "0", "--out", output]
    with subprocess.Popen([*command, "--threads", "2"]) as process:
        while len(list(tmp_path.glob("scan.json.checkpoint/*/[0-9]*.parquet"))) < 3:
            assert process.poll() is None
            time.sleep(0.01)
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    _, alive = psutil.wait_procs(children, timeout=10)
    assert children
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert not output.exists()
    subprocess.run([*command, "--threads", "1"], check=True)
    assert nx.load_result(output).find_messages("scan_resumed")
    expected = nx.cocktails(data, all_events=True, permutations=0, threads=1).table
    assert json.loads(output.read_bytes())["table"] == json.loads(expected.write_json())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["reports.parquet", "scan.json"]


def test_a_file_that_a_killed_scan_was_writing_is_deleted_with_its_checkpoint(tmp_path):
    (directory := tmp_path / "scan.checkpoint" / ("0" * 16)).mkdir(parents=True)
    (directory / ".00020.parquet.bdcf30a3.part").touch()
    delete_checkpoints(directory.parent)
    assert not any(tmp_path.iterdir())
