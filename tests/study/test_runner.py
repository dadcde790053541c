"""The study file, the reuse of steps, and failures."""

import errno
import tomllib

import polars as pl
import pytest

import noxsift as nx
from tests.study.datasets import FULL_STUDY, format_study, run_study, simulate_reports

MAIN_STEPS = {"screen", "adjust", "cocktails"}


def get_computed_steps(result):
    return {step for step, state in result.diagnostics["steps"].items() if state == "computed"}


def test_tables_do_not_depend_on_the_thread_count(study_directory):
    run_study(study_directory, "threads = 1" + FULL_STUDY, out="again")
    first, second = (
        {path.name: path.read_bytes() for path in (study_directory / out).glob("tables/*.csv")}
        for out in ("out", "again")
    )
    assert len(first) > 10 and first == second


def test_only_steps_whose_inputs_changed_run_again(study_directory):
    unchanged = run_study(study_directory, FULL_STUDY)
    assert get_computed_steps(unchanged) == set() and unchanged.find_messages("study_unchanged")
    text = format_study().replace("= 99", "= 49")
    assert get_computed_steps(run_study(study_directory, text)) & MAIN_STEPS == {"cocktails"}
    (study_directory / "out/tables/screen.csv").unlink()
    assert get_computed_steps(run_study(study_directory, text)) == set()
    assert (study_directory / "out/tables/screen.csv").exists()
    simulate_reports(seed=4).write_csv(study_directory / "reports.csv")
    assert {"data", *MAIN_STEPS} <= get_computed_steps(run_study(study_directory, text))


def test_a_cancelled_run_resumes(study_directory):
    def cancel_before_search(event):
        if event.description == "Study: cocktails":
            raise nx.CancelledError

    with pytest.raises(nx.CancelledError):
        run_study(study_directory, format_study(), out="new", progress=cancel_before_search)
    result = run_study(study_directory, format_study(), out="new")
    assert get_computed_steps(result) & MAIN_STEPS == {"cocktails"}


def test_a_rerun_keeps_files_that_it_did_not_write(study_directory):
    paths = [study_directory / "out" / name for name in (".steps/mine/a.csv", "tables/mine.csv")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("notes")
    run_study(study_directory, format_study())
    assert all(path.exists() for path in paths)


def test_all_problems_are_reported_together(study_directory, noxsift):
    (path := study_directory / "invalid.toml").write_text(
        'data = "report.csv"\nevent = "Bleeding"\ntop = "many"\n[cocktail]\n'
        '[adjust]\nmethod = "mcme"\n[cocktails]\nmaxsize = 3\nmin_cases = 0\ntop = true\n'
    )
    command = noxsift("study", "run", path, "--out", study_directory / "none")
    assert command.status == 2 and not (study_directory / "none").exists()
    assert "7 problems" in command.err and "[cocktails] min_cases must be" in command.err
    for suggestion in ("reports.csv", "cocktails", "mcem", "max_size"):
        assert f"Did you mean '{suggestion}'" in command.err
    with pytest.raises(nx.InputError, match=r"(?s)2 problems.*'cause'.*'Bleeding'"):
        run_study(study_directory, 'data = "reports.csv"\nevent = "Bleding"\ndrug = "caus"')


@pytest.mark.parametrize(
    ("text", "expected_codes"),
    [
        ("", ["missing_key"]),
        ('drug = "a"\ntop = -1\nseed = -1\nmin_cell_count = -1', ["option_out_of_range"] * 3),
        ('drug = "a"\nscreen = 1', ["not_a_section"]),
        ('event_group = "a"\nevent-group = "b"', ["duplicate_key"]),
        ('drug = "a"\n[screen]\nmin_cell_count = 3', ["unknown_key"]),
        ('event = "a"\n[screen]\ncomparator = "b"', ["comparator_without_drug"]),
        ('drug = "a"\n[genetics]\nicd10 = "G72"', [*["missing_key"] * 2, "code_without_event"]),
    ],
)
def test_each_problem_has_a_code(tmp_path, text, expected_codes):
    (tmp_path / "reports.csv").touch()
    with pytest.raises(nx.InputError) as error:
        run_study(tmp_path, f'data = "reports.csv"\n{text}')
    assert error.value.code == "invalid_study_file"
    assert [problem.code for problem in error.value.message.values["problems"]] == expected_codes


def test_a_failed_step_is_reported_and_the_dossier_is_written(study_directory, noxsift):
    (study_directory / "empty").mkdir()
    path, out = study_directory / "study.toml", study_directory / "out"
    path.write_text(format_study(top=1) + '[records]\ncdm = "empty"', "utf-8")
    assert noxsift("study", "run", path, "--out", out).status == 1
    assert "The step &#39;records&#39; failed" in (out / "index.html").read_text("utf-8")
    first_row = pl.read_csv(out / "tables/candidates.csv").row(0, named=True)
    assert (first_row["records"], first_row["cocktails"]) == ("failed", "supports")


def test_a_write_error_leaves_the_previous_dossier_intact(study_directory, monkeypatch):
    def read_dossier():
        paths = (p for p in (study_directory / "out").rglob("*") if ".steps" not in p.parts)
        return {path: path.is_dir() or path.read_bytes() for path in paths}

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = read_dossier()
    monkeypatch.setattr("noxsift.io.writers.add_table_sheet", raise_disk_full)
    with pytest.raises(nx.InputError) as error:
        run_study(study_directory, format_study())
    assert error.value.code == "disk_full"
    assert read_dossier() == expected


def test_new_writes_a_drug_study_that_runs(study_directory, noxsift):
    path = study_directory / "subdirectory/drug.toml"
    options = ["--drug", "left", "--from", "2018", "--min-cell-count", 7, "--out", path]
    assert noxsift("study", "new", study_directory / "reports.csv", *options).status == 0
    assert noxsift("study", "new", study_directory / "reports.csv", *options).status == 2
    text = path.read_text("utf-8").replace("# top = 20", "top = 1").replace("[regress]", "")
    assert tomllib.loads(text)["selection"] == {"from": "2018"}
    path.write_text(text.replace("# max_size = 4", "leading_events = 1"), "utf-8")
    result = nx.study.run(path)
    assert result.diagnostics["failed"] == {} and result.min_cell_count == 7
    assert result.table["candidate"][0] == "Bleeding"
    assert result.tables["partners"]["cocktail", "event"].row(0) == ("left+right", "Bleeding")
    assert result.table["cocktails"][1] == "not available"
    assert "Interaction partners" in result.to_html()
