"""The public API, as programs, type checkers and editors see it."""

import inspect
import re
import subprocess
import sys
from functools import reduce

import polars as pl
import pytest
from docstring_parser import DocstringStyle, parse

import noxsift as nx
from tests.api.keywords_stub import STUB_PATH, find_api_functions, generate_stub
from tests.cli.command_table import list_commands
from tests.docs.pages import PAGES, ROOT, parse_blocks
from tests.docs.test_pages import get_flags

PUBLIC_FUNCTIONS = [
    *(name for name in nx.__all__ if inspect.isfunction(getattr(nx, name))),
    *(name.replace(" ", ".") for name in list_commands() if re.match("genet|liter|study", name)),
]
TYPING_EXAMPLE = """
from typing import assert_type
import noxsift as nx

assert_type(nx.screen("reports.csv", event="Fall", drug=["a", "b"], from_=2013), nx.Result)
assert_type(nx.read("reports.csv").select(sex="female"), nx.Reports)
assert_type(nx.simulate("ward", reports=100), nx.Result)
assert_type(nx.load_result("result.json").messages[0].code, str)
nx.screeen("reports.csv")  # attr-defined
nx.literature.trian("statements.csv")  # attr-defined
nx.screen("reports.csv", min_case=3)  # call-arg
nx.read("reports.csv").select(sexx="female")  # call-arg
nx.screen("reports.csv", rule="bayes")  # arg-type
nx.cocktails("reports.csv", max_size="3")  # arg-type
nx.simulate("ward", people=100)  # call-overload
"""


@pytest.fixture
def reports():
    drugs = ["warfarin", "digoxin", "aspirin"] * 20
    dates = [f"{2020 + index % 4}-01-15" for index in range(60)]
    return pl.DataFrame({"drug": drugs, "event": ["Fall", "Rash"] * 30, "date": dates})


def resolve_function(name):
    return reduce(getattr, name.split("."), nx)


def test_the_keyword_stub_is_current():
    assert STUB_PATH.read_text("utf-8") == generate_stub(), "Run `make stubs`."


def test_mypy_rejects_mistakes_and_accepts_the_documented_calls(tmp_path):
    (tmp_path / "mistakes.py").write_text(TYPING_EXAMPLE, "utf-8")
    for index, page in enumerate(PAGES):
        blocks = [block.text for block in parse_blocks(page) if block.language == "python"]
        (tmp_path / f"page_{index}.py").write_text(
            "import noxsift as nx\n" + "".join(blocks), "utf-8"
        )
    command = [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r"(\w+)\.py:(\d+): error: .*\[([\w-]+)\]$", output, re.M)
    expected = [
        ("mistakes", str(number), line.split("# ")[1])
        for number, line in enumerate(TYPING_EXAMPLE.splitlines(), 1)
        if "# " in line
    ]
    # An example may use a variable that its text describes, reuse one for another type, define an
    # untyped function, or import a package that noxsift does not need.
    tolerated = ("name-defined", "assignment", "no-untyped-def", "import-not-found")
    assert [error for error in errors if error[2] not in tolerated] == expected, output


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_each_function_documents_its_parameters_and_result_with_an_example(name):
    function = resolve_function(name)
    docstring = parse(function.__doc__, DocstringStyle.NUMPYDOC)
    documented = {
        parameter_name.strip("* ")
        for parameter in docstring.params
        for parameter_name in parameter.arg_name.split(",")
        if parameter.description
    }
    assert documented == set(inspect.signature(function).parameters)
    assert "\nReturns\n-------\n" in function.__doc__
    assert re.search(r"\nExamples\n-+\n.*>>> ", function.__doc__, re.S)


@pytest.mark.parametrize("command", list_commands())
def test_each_option_is_a_keyword_of_the_api_function(command):
    """Except for the options that say what to write, which in Python is the result's job."""
    words = tuple(command.split())
    flags = {flag[2:].replace("-", "_") for flag in get_flags()[words] if flag.startswith("--")}
    flags -= {"help", "out", "json", "assignments", "write_draws"}
    if words[0] in ("simulate", "reproduce"):
        functions = find_api_functions().values()
    else:
        functions = [resolve_function(".".join(words).replace("import", "ingest"))]
    assert any(
        flags <= {keyword.rstrip("_") for keyword in inspect.signature(function).parameters}
        for function in functions
    )


def test_an_error_names_its_parameter_in_each_interface(noxsift, reports):
    with pytest.raises(nx.InputError, match=r"^min_cases must be at least 0") as caught:
        nx.screen(reports, min_cases=-1)
    assert (caught.value.code, caught.value.parameter) == ("option_out_of_range", "min_cases")
    assert "--min-cases must be at least 0" in noxsift("screen", "x.csv", "--min-cases=-1").err


def test_a_misspelt_keyword_is_rejected_with_a_suggestion(reports):
    with pytest.raises(nx.InputError) as caught:
        nx.screen(reports, min_case=3)
    assert caught.value.code == "unknown_option"
    assert caught.value.message.values["suggestions"][0] == "min_cases"


def test_the_progress_callback_receives_every_step(reports):
    events = []
    nx.screen(reports, by="year", progress=events.append)
    steps = [(event.completed, event.total, event.finished) for event in events]
    assert steps == [*((completed, 4, False) for completed in range(5)), (4, 4, True)]
    nx.screen(reports, by="year")
    assert len(events) == 6


def test_the_progress_callback_can_cancel(reports):
    completed_steps = []

    def cancel_after_one_step(event):
        completed_steps.append(event.completed)
        if event.completed:
            raise nx.CancelledError

    with pytest.raises(nx.CancelledError):
        nx.screen(reports, by="year", progress=cancel_after_one_step)
    assert max(completed_steps) == 1


@pytest.mark.parametrize(
    ("arguments", "unexpected_modules"),
    [
        (["--help"], {"numpy", "polars", "numba", "scipy"}),
        (["describe", "reports.csv"], {"altair.vegalite", "jinja2", "sklearn"}),
        (["describe", "reports.csv", "--keep-duplicates"], {"numba"}),
    ],
)
def test_a_command_imports_no_slow_library_that_it_does_not_use(
    reports, tmp_path, arguments, unexpected_modules
):
    reports.write_csv(tmp_path / "reports.csv")
    script = (
        f"import sys, noxsift.cli.main as cli; assert not cli.run({arguments}); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, encoding="utf-8")
    assert not unexpected_modules & set(output.splitlines()[-1].split())
