"""The accuracy of `screen` on real reports, under the present defaults and the previous release's.

No default may be tuned on this benchmark. It needs the release in the Git history.
"""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

import polars as pl

import noxsift as nx
from benchmarks.harness import ROOT, SHARED_DIRECTORY, print_row, time_command
from benchmarks.report_inputs import get_canadian_extract

RELEASE_COMMIT = "5e317a0"
TOP_COUNTS = (100, 1000)
REFERENCE_DIRECTORY = SHARED_DIRECTORY / "data/reference-sets"
CONTROL_FILES = {"OMOP": "omop.csv", "Harpaz": "harpaz_2014_reference_set.csv"}


def extract_release(directory):
    """Return the environment in which a command runs the code of `RELEASE_COMMIT`."""
    command = ["git", "archive", RELEASE_COMMIT, "src"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    return {"PYTHONPATH": str(directory / "src")}


def write_event_groups(path):
    """Write the terms of both sets' outcomes. Harpaz's are those of the narrow definitions."""
    omop = pl.read_csv(REFERENCE_DIRECTORY / "omop_outcome_to_meddra_pt_map.csv")
    harpaz = (
        pl.read_csv(REFERENCE_DIRECTORY / "harpaz_2014_event_definitions.csv")
        .with_columns(pl.col("EVENT_CONCEPT_NAME").forward_fill())
        .filter(DEFINITION_LEVEL="narrow")
    )
    groups = [
        omop.select(group="outcomeName", term="meddra_pt"),
        harpaz.select(group="EVENT_CONCEPT_NAME", term="MEDDRA_PT"),
    ]
    pl.concat(groups).write_csv(path)


def read_labelled_pairs():
    """Return SIDER's pairs in lower case, under each drug's own name and its ingredient's."""
    pairs = pl.read_parquet(SHARED_DIRECTORY / "data/labels/sider_4_1.parquet")["drug", "event"]
    names = nx.names(pairs, drug_names="ingredients").table
    ingredients = names.filter(pl.col("ingredients").list.len() == 1).select(
        drug=pl.col("raw_name").str.to_lowercase(), ingredient=pl.col("ingredients").list.first()
    )
    pairs = pairs.select(pl.all().str.to_lowercase())
    renamed = pairs.join(ingredients, on="drug").select(drug="ingredient", event="event")
    return pl.concat([pairs, renamed]).select(pl.all().str.to_lowercase()).unique()


def format_labelled_shares(scores, labelled_pairs):
    """Only the signals of drugs that SIDER covers can be judged."""
    signals = (
        scores.filter("signal")
        .with_columns(pl.col("drug", "event").str.to_lowercase())
        .join(labelled_pairs, on="drug", how="semi")
        .join(labelled_pairs.with_columns(is_labelled=True), on=["drug", "event"], how="left")
        .sort("eb05", "drug", "event", descending=True)
    )
    labels = signals["is_labelled"].is_not_null()
    shares = [f"top {n:,}: {labels.head(n).mean():.1%}" for n in TOP_COUNTS if n < len(labels)]
    return "; ".join([*shares, f"all {len(labels):,}: {labels.mean():.1%}"])


def find_common_controls(tables, path):
    """Return the controls that every table matches, since versions map drug names differently."""
    results, keys = [nx.evaluate(scores, controls=path) for scores in tables], ["drug", "event"]
    unmatched = pl.concat(result.tables["unmatched"].select(keys) for result in results)
    return results[0].tables["controls"].join(unmatched, on=keys, how="anti").select(*keys, "label")


def format_auc(scores, controls):
    row = nx.evaluate(scores, controls=controls, measure="eb05").table.row(0, named=True)
    return (
        "{auc:.3f} ({auc_lower:.3f} to {auc_upper:.3f}), "
        "{n_positive} positive and {n_negative} negative".format(**row)
    )


def demote_flagged(scores):
    """Make each flagged row no signal, and rank it with the pairs that have no case."""
    is_unflagged = pl.col("flags").list.len() == 0
    return scores.with_columns(pl.col("signal") & is_unflagged, pl.when(is_unflagged).then("eb05"))


def run_benchmark():
    if not SHARED_DIRECTORY.is_dir():
        return
    sources = {
        "2022Q3": SHARED_DIRECTORY / "data/faers-reports/primary_suspect_2022q3.parquet",
        "Canada": get_canadian_extract(),
    }
    labelled_pairs = read_labelled_pairs()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_event_groups(groups_path := directory / "groups.csv")
        versions = {
            "released": (extract_release(directory), ()),
            "present, uncorrected": (None, ("--keep-duplicates", "--strata", "none")),
            "present": (None, ()),
        }
        group_options = ("--event-groups", groups_path, "--event-level", "group")

        def screen_versions(data, *level_options):
            tables, path = {}, directory / "scores.parquet"
            for version, (env, options) in versions.items():
                time_command("screen", data, *options, *level_options, "--out", path, env=env)
                tables[version] = pl.read_parquet(path.read_bytes())
            return tables | {"present, unflagged": demote_flagged(tables["present"])}

        for source, data in sources.items():
            for version, scores in screen_versions(data).items():
                shares = format_labelled_shares(scores, labelled_pairs)
                print_row(f"{source}, {version}: signals that are in SIDER", shares)
            tables = screen_versions(data, *group_options)
            for set_name, file_name in CONTROL_FILES.items():
                controls = find_common_controls(tables.values(), REFERENCE_DIRECTORY / file_name)
                for version, scores in tables.items():
                    auc = format_auc(scores, controls)
                    print_row(f"{source}, {version}: AUC of EB05 on {set_name}", auc)
