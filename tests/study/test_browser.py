"""The dossier in a real browser. A script appended to a copy of it acts as the user."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.study.datasets import SCRIPT_NAME

TEST_SCRIPT = """<script>
const getColumn = (index) =>
  [...document.querySelectorAll(".matrix tbody tr")].map((row) => row.cells[index]);
const getCases = () =>
  getColumn(2).map((cell) => Number(cell.firstChild.textContent.replaceAll(",", "")));
const header = document.querySelectorAll(".matrix th button")[2];
const observed = { names: getColumn(1).map((cell) => cell.firstChild.textContent) };
header.click(); observed.descending = getCases();
header.click(); observed.ascending = getCases();
const link = getColumn(1)[0].firstChild;
link.click();
observed.opened = [link.textContent, document.querySelector(":target h3").textContent];
observed.broken =
  [...document.links].filter((a) => !document.getElementById(a.hash.slice(1))).length;
observed.charts = [...document.querySelectorAll("figure svg")].map(
  (svg) => svg.getBoundingClientRect().height > 20 && !!svg.querySelector(".role-mark > *"));
observed.requests = performance.getEntriesByType("resource").map((entry) => entry.name);
observed.overflow = document.documentElement.scrollWidth > innerWidth;
observed.alerts = alerts;
console.log("test script finished");
document.body.dataset.observed = JSON.stringify(observed);
</script>"""
CHROMIUM_FLAGS = (
    "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --window-size=1280,900 "
    "--enable-logging=stderr --dump-dom"
)


@pytest.fixture(scope="module")
def observations(completed_study, tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium")
    directory = tmp_path_factory.mktemp("browser")
    document = (completed_study.directory / "out/index.html").read_text("utf-8")
    document = document.replace(
        "<body>", "<body><script>let alerts = 0; alert = () => alerts++</script>"
    )
    (directory / "page.html").write_text(
        document.replace("</body>", f"{TEST_SCRIPT}</body>"), "utf-8"
    )
    command = [chromium, *CHROMIUM_FLAGS.split(), f"--user-data-dir={directory / 'profile'}"]
    process = subprocess.run(
        [*command, (directory / "page.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    observed = json.loads(html.unescape(re.search(r'data-observed="([^"]*)"', process.stdout)[1]))
    return observed | {
        "console": [line for line in process.stderr.splitlines() if ":CONSOLE" in line]
    }


def test_no_console_errors_or_requests(observations):
    # A request that the page's policy blocks would show in the console too.
    assert (
        len(observations["console"]) == 1 and "test script finished" in observations["console"][0]
    )
    assert observations["requests"] == []


def test_charts_are_drawn_and_fit(observations, completed_study):
    assert (
        len(observations["charts"])
        == len(list((completed_study.directory / "out/figures").glob("*.svg")))
        > 10
    )
    assert all(observations["charts"]) and not observations["overflow"]


def test_sorting_and_links(observations):
    assert (
        observations["descending"]
        == sorted(observations["descending"], reverse=True)
        != observations["ascending"]
        == sorted(observations["ascending"])
    )
    assert (
        observations["opened"][1].endswith(observations["opened"][0])
        and observations["broken"] == 0
    )


def test_a_drug_named_like_a_script_is_text(observations):
    assert SCRIPT_NAME in observations["names"] and observations["alerts"] == 0
