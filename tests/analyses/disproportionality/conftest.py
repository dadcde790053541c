from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="package")
def atc_reports():
    """Simulated reports. C10AA01 causes e00 from 2021; sex confounds N02BE01 with e01."""
    rng, count = np.random.default_rng(7), 6000
    codes = np.array(["C10AA01", "C10AA05", "C10AB04", "N02BE01", "N02BA01", "J01FA09", "A02BC01"])
    is_female, days = rng.random(count) < 0.3, rng.integers(0, 4 * 365, count)
    drugs, events = rng.random((count, len(codes))) < 0.12, rng.random((count, 12)) < 0.04
    drugs[:, 3] = rng.random(count) < np.where(is_female, 0.4, 0.01)
    events[:, 1] = rng.random(count) < np.where(is_female, 0.3, 0.005)
    events[:, 0] |= drugs[:, 0] & (days > 730) & (rng.random(count) < 0.6)
    return pl.DataFrame(
        {
            "drugs": [codes[row].tolist() for row in drugs],
            "events": [[f"e{index:02}" for index in np.flatnonzero(row)] for row in events],
            "sex": np.where(rng.random(count) < 0.03, "", np.where(is_female, "F", "M")),
            "age": rng.integers(20, 90, count),
            "date": [date(2019, 1, 1) + timedelta(int(day)) for day in days],
        }
    )


@pytest.fixture(scope="package")
def confounded_reports():
    """Simulated reports with one example of each status of `adjust`.

    `cause` causes `rash`, and `bystander` is often taken with it. `collinear 1` causes `fever`,
    `collinear 2` is nearly always taken with it, and `co-medication` often is. `dominant` causes so
    much `pain` that it masks the effect of `masked`.
    """
    rng, count = np.random.default_rng(11), 20_000

    def draw_flags(probability):
        return rng.random(count) < probability

    def list_names(columns):
        names = np.array(list(columns))
        return [names[row].tolist() for row in np.array(list(columns.values())).T]

    drugs = {f"other {index}": draw_flags(0.06) for index in range(20)}
    prevalences = {"cause": 0.04, "collinear 1": 0.02, "dominant": 0.1, "masked": 0.05}
    drugs |= {name: draw_flags(prevalence) for name, prevalence in prevalences.items()}
    drugs["bystander"] = draw_flags(np.where(drugs["cause"], 0.6, 0.02))
    drugs["collinear 2"] = draw_flags(np.where(drugs["collinear 1"], 0.97, 0.0005))
    drugs["co-medication"] = draw_flags(np.where(drugs["collinear 1"], 0.6, 0.02))
    drugs["masked"] &= ~drugs["dominant"] | draw_flags(0.05)
    events = {f"event {index}": draw_flags(0.03) for index in range(15)}
    events["rash"] = draw_flags(np.where(drugs["cause"], 0.25, 0.01))
    events["fever"] = draw_flags(np.where(drugs["collinear 1"], 0.3, 0.01))
    events["pain"] = draw_flags(np.select([drugs["dominant"], drugs["masked"]], [0.5, 0.06], 0.01))
    return pl.DataFrame(
        {
            "drugs": list_names(drugs),
            "events": list_names(events),
            "sex": rng.choice(["F", "M", ""], count),
            "date": [date(year, 6, 1) for year in rng.integers(2020, 2022, count)],
        }
    )
