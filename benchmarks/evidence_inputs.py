"""Simulated health records, estimates, statements and genetic results, each generated once."""

import gzip
from itertools import pairwise

import numpy as np
import polars as pl

import noxsift as nx
from benchmarks.harness import generate_once
from noxsift.simulation.estimates import SimulatedSource, simulate_estimates
from noxsift.simulation.records.cdm import simulate_cdm, write_cdm

SOURCES = {
    "reports": SimulatedSource(0.4),
    "registry": SimulatedSource(0.5),
    "claims": SimulatedSource(0.03, bias=0.5, spread=0.6),
}


def get_database(people):
    """An OMOP database with 30 other conditions a person, and `pairs.csv` with 400 pairs."""
    return generate_once(f"cdm-{people}", _write_database, people)


def get_estimates(pairs):
    """A Parquet and a CSV file for each of `SOURCES`, and `controls.csv`."""
    return generate_once(f"sources-{pairs}", _write_estimates, pairs)


def get_statements(rows):
    """SemMedDB's gzipped layout, with a concept for every 100 rows."""
    return generate_once(f"statements-{rows}.csv.gz", _write_statements, rows)


def get_vectors(rows):
    """`vectors.npz`, trained on `get_statements(rows)`."""
    return generate_once(f"vectors-{rows}", _write_vectors, get_statements(rows))


def get_measured_pairs(pairs, labeled_count):
    """`measures.csv` and `controls.csv`, of concepts that `get_vectors(200_000)` has."""
    return generate_once(f"pairs-{pairs}-{labeled_count}", _write_pairs, pairs, labeled_count)


def get_atlas(loci):
    """`atlas.csv` and `anchors.csv`."""
    return generate_once(f"atlas-{loci}", _write_atlas, loci)


def get_genetic_results(rows):
    """An `atlas.toml` whose single-variant files are padded with null variants."""
    return generate_once(f"results-{rows}", _write_results, rows)


def format_concept_name(number):
    return f"Simulated concept {number}"


def _write_database(directory, people):
    rng = np.random.default_rng(11)
    drugs, events = [f"drug {n}" for n in range(40)], [f"event {n}" for n in range(10)]
    ratios = rng.choice([0.5, 1, 1, 1, 2, 4], (len(drugs), len(events)))
    write_cdm(simulate_cdm(people, ratios, drugs, events, rng, other_records=30), directory)
    pairs = [(drug, event) for drug in drugs for event in events]
    table = pl.DataFrame(pairs, schema=["drug", "event"], orient="row")
    table.with_columns(ratio=ratios.ravel()).write_csv(directory / "pairs.csv")


def _write_estimates(directory, pairs):
    directory.mkdir()
    rng = np.random.default_rng(12)
    tables, truth = simulate_estimates(
        pairs, SOURCES, rng, harmful_proportion=0.05, event_count=int(pairs**0.5)
    )
    for name, table in tables.items():
        table.write_parquet(directory / f"{name}.parquet")
        table.write_csv(directory / f"{name}.csv")
    controls = truth.select("drug", "event", "label").sample(500, seed=1)
    controls.write_csv(directory / "controls.csv")


def _write_statements(path, rows):
    """Zipf-like concepts, 60 predicates, 120 types, and one row in 5 distinct."""
    rng, distinct, concepts = np.random.default_rng(0), rows // 5, rows // 100
    endpoints = (20 * (concepts / 20 + 1) ** rng.random((2, distinct)) - 20).astype(np.uint32)
    endpoints[0, :concepts] = np.arange(concepts)
    predicates = (60 * rng.random(distinct) ** 4).astype(np.uint32)
    relations = pl.Series([f"RELATION_{chr(65 + n // 26)}{chr(65 + n % 26)}" for n in range(60)])
    numbers = np.arange(rows)
    statement_indices = np.where(
        numbers % 5, (distinct * rng.random(rows) ** 5).astype(int), numbers // 5
    )
    table = pl.DataFrame(
        endpoints[:, statement_indices].T, ["subject", "object"], orient="row"
    ).with_columns(pmid=numbers // 4 + 1, predicate=relations.gather(predicates[statement_indices]))
    cells = [pl.col("pmid")] * 3 + [pl.col("predicate")]
    for code in map(pl.col, ("subject", "object")):
        cui, name = (
            "C" + code.cast(pl.String).str.zfill(7),
            pl.format(format_concept_name("{}"), code),
        )
        cells += [cui, name, pl.format("t{}", code % 120), pl.lit(1)]
    lines = table.select(pl.format('"{}",\\N,\\N,\\N', pl.concat_str(cells, separator='","')))
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(lines.write_csv(include_header=False, quote_style="never").encode())


def _write_vectors(directory, source):
    directory.mkdir()
    nx.literature.train(source, out=directory / "vectors.npz", epochs=1)


def _write_pairs(directory, pairs, labeled_count):
    directory.mkdir()
    rng = np.random.default_rng(13)
    drug, event = np.divmod(rng.choice(1000 * 1000, pairs, replace=False), 1000)
    label = rng.random(pairs) < 0.4
    ebgm = rng.lognormal(label * 0.8, 0.7)
    table = pl.DataFrame(
        {
            "drug": list(map(format_concept_name, drug)),
            "event": list(map(format_concept_name, 1000 + event)),
            "ebgm": ebgm,
            "eb05": ebgm * rng.uniform(0.3, 0.9, pairs),
            "prr": ebgm * rng.lognormal(0, 0.3, pairs),
        }
    )
    table.write_csv(directory / "measures.csv")
    table.select("drug", "event", label=label).head(labeled_count).write_csv(
        directory / "controls.csv"
    )


def _write_atlas(directory, loci):
    nx.simulate("atlas", out=directory, associations=loci, seed=21)
    nx.genetics.build(directory / "atlas.toml").write(directory / "atlas.csv")


def _write_results(directory, rows):
    nx.simulate("atlas", out=directory, seed=23)
    files = sorted(directory.glob("*/*.regenie"))
    count, rng = rows // len(files), np.random.default_rng(0)
    z, se, pos = rng.normal(size=count), rng.uniform(0.01, 1, count), np.arange(count) + 5 * 10**7
    columns = {"chrom": pos % 22 + 1, "pos": pos, "id": [f"rs{n}" for n in pos], "a": "A", "b": "G"}
    columns |= {"f": rng.random(count), "info": 0.987654, "n": 20_000, "test": "ADD"}
    columns |= {"beta": z * se, "se": se, "chisq": z**2, "p": -np.log10(rng.random(count))}
    text = pl.DataFrame(columns | {"extra": "NA"}).write_csv(
        separator=" ", include_header=False, float_precision=6
    )
    lines = text.encode().splitlines(keepends=True)
    boundaries = np.linspace(0, count, 400).astype(int)
    filler_blocks = [b"".join(lines[start:end]) for start, end in pairwise(boundaries)]
    for path in files:
        header, *original_lines = path.read_bytes().splitlines(keepends=True)
        with path.open("wb") as file:
            file.write(header)
            for number, block in enumerate(filler_blocks):
                file.writelines([block, *original_lines[number :: len(filler_blocks)]])
