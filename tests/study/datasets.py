"""Reports with known effects, and a study of them."""

import numpy as np
import polars as pl

import noxsift as nx

SCRIPT_NAME = "<script>alert(1)</script>"
FORMULA_NAME = "=1+cmd"
STEP_SECTIONS = """
[vocabulary]
drug_names = "written"
[screen]
[adjust]
[cocktails]
permutations = 99
"""


def format_study(top=0, candidates=()):
    """Return a study of bleeding. The default examines no candidate, which saves most time."""
    question = f'data = "reports.csv"\nevent = "Bleeding"\ntop = {top}'
    return f"\n{question}\ncandidates = {list(candidates)}{STEP_SECTIONS}"


FULL_STUDY = format_study(3, [SCRIPT_NAME, FORMULA_NAME, "companion"])


def run_study(directory, text, out="out", **options):
    (directory / "study.toml").write_text(text, "utf-8")
    return nx.study.run(directory / "study.toml", out=directory / out, **options)


def simulate_reports(report_count=6000, seed=3, cause_ratio=12.0, other_ratio=1.0):
    """`cause`, and `left` with `right`, raise the risk of bleeding; `companion` is a bystander."""
    rng = np.random.default_rng(seed)
    names = ["cause", "left", "right", "other", SCRIPT_NAME, FORMULA_NAME]
    names += [f"filler{letter}" for letter in "abcdefgh"]
    exposed = {name: rng.random(report_count) < 0.13 for name in names}
    exposed["cause"] = rng.random(report_count) < 0.06
    exposed["companion"] = rng.random(report_count) < np.where(exposed["cause"], 0.7, 0.04)
    risk = 0.02 * np.where(exposed["cause"], cause_ratio, 1)
    risk *= np.where(exposed["other"], other_ratio, 1)
    risk *= np.where(exposed["left"] & exposed["right"], 15, 1)
    events = {"Bleeding": rng.random(report_count) < risk}
    events |= {n: rng.random(report_count) < 0.25 for n in ("Rash", "Nausea", "Cough", "Fever")}
    ages, sexes = rng.integers(18, 90, report_count), rng.choice(["F", "M"], report_count)
    dates = np.datetime64("2018-01-01") + rng.integers(0, 1800, report_count)
    rows = [
        (
            *(f"PERSON-{index}", str(dates[index]), int(ages[index]), str(sexes[index]), drug),
            "concomitant" if drug == "fillera" else "suspect",
            "Bleeding" if drug == "companion" and index % 2 else "Pain",
            "; ".join(name for name, mask in events.items() if mask[index]) or "Malaise",
        )
        for index in range(report_count)
        for drug in [name for name, mask in exposed.items() if mask[index]] or ["fillerh"]
    ]
    columns = ["report_id", "date", "age", "sex", "drug", "role", "indication", "events"]
    return pl.DataFrame(rows, columns, orient="row")
