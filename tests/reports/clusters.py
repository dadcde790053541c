"""Reports with two known clusters, as FAERS cases and as a table."""

import numpy as np
import polars as pl

import noxsift as nx
from tests.sources.archives import make_case

RARE_DRUGS = ("amiodarone", "digoxin", "lithium", "colchicine", "dapsone", "phenytoin")
RARE_EVENTS = ("Appendicolith", "Ascites", "Chorea", "Hiccups")
OTHER_DRUGS = ("abacavir", "baclofen", "cisplatin", "donepezil", "etanercept", "foscarnet")
OTHER_EVENTS = ("Anosmia", "Blepharitis", "Cataract", "Dysgeusia")
CLUSTERS = [{1, 2, 3, 4}, {5, 6}]


def make_copy(number, version=1, drugs=RARE_DRUGS, events=RARE_EVENTS, **fields):
    patient = {"age": 83, "age_cod": "YR", "sex": "M", "event_dt": "20190612", "wt_cod": "KG"}
    return make_case(number, version, drugs, events, **patient | fields)


def make_cases():
    """Report 1 is the most complete of its cluster, and 5 of the other."""
    rng = np.random.default_rng(1)
    background = [
        make_case(
            number,
            drugs=[("warfarin", "ramipril", "metformin")[number % 3]],
            events=[("Rash", "Fall")[number % 2]],
            age=rng.integers(20, 90),
            age_cod="YR",
            sex=rng.choice(["F", "M"]),
        )
        for number in range(100, 400)
    ]
    other = {"events": OTHER_EVENTS, "age": 41, "sex": "F", "event_dt": "20180305"}
    return [
        make_copy(1, drugs=(*RARE_DRUGS, "quinine"), wt=70),
        make_copy(2, wt=71),
        make_copy(3, events=RARE_EVENTS[:3]),
        make_copy(4),
        make_copy(5, drugs=(*OTHER_DRUGS, "ramipril"), **other),
        make_copy(6, drugs=OTHER_DRUGS, **other),
        *background,
    ]


def make_table():
    """The ids have leading zeros."""
    return pl.DataFrame(
        {
            "report_id": f"{case['demo']['caseid']:05}",
            **{name: str(case["demo"].get(name, "")) for name in ("age", "sex")},
            "weight": case["demo"].get("wt"),
            "event_date": case["demo"].get("event_dt"),
            "drugs": "; ".join(drug["drugname"] for drug in case["drugs"]),
            "events": "; ".join(case["events"]),
        }
        for case in make_cases()
    )


def list_clusters(data, **options):
    groups = nx.duplicates(data, **options).table.group_by("cluster_id").agg("report_id")
    return sorted(({*map(int, ids)} for ids in groups["report_id"]), key=min)


def write_decisions(directory, *rows, name="decisions.csv"):
    """Each row is `report_id,cluster_id,decision`."""
    (path := directory / name).write_text("\n".join(["report_id,cluster_id,decision", *rows]))
    return path
