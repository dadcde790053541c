"""A small CDM with defects, and fixtures that load it into each engine.

PostgreSQL needs a server's URL in NOXSIFT_TEST_POSTGRES, and Spark NOXSIFT_TEST_SPARK=1.
"""

import io
import os
import uuid

import numpy as np
import polars as pl
import pytest

POSTGRES_TYPES = {pl.Int64: "bigint", pl.Float64: "float8", pl.Date: "date", pl.String: "text"}


def require_environment(name):
    if not os.environ.get(name):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}; see .ci/run")
    return os.environ[name]


@pytest.fixture(scope="session")
def cdm_tables():
    """Overlapping and reversed periods, unknown people, duplicates, null dates and 18-digit ids."""
    rng = np.random.default_rng(5)
    people = 10**17 + np.arange(300)

    def simulate_records(count, concepts, concept_column, date_column):
        days = pl.Series(rng.integers(15000, 15700, count)).cast(pl.Date)
        rows = pl.DataFrame(
            {"person_id": rng.choice(people, count), concept_column: rng.choice(concepts, count)}
        ).with_columns(days.scatter([0, 1], None).alias(date_column))
        return pl.concat([rows, rows.head(count // 10)])

    start_days = pl.Series(rng.integers(14600, 15500, 600))
    period_people = rng.choice(people, 600)
    end_days = start_days + rng.integers(-20, 700, 600)
    concepts = [
        (10, "Painkillers", "Drug", "C"),
        (11, "Aspirin", "Drug", "S"),
        (12, "St John's wort 100%", "Drug", "S"),
        (13, "Unused", "Drug", "S"),
        (14, "aspirin", "Drug", None),
        (20, "Bleeding", "Condition", "S"),
        (21, "Bleeding, gastric", "Condition", "S"),
        (22, "Ménière's disease", "Condition", "S"),
        (23, "Rash'); DROP TABLE person; -- \\ ${x} :name0 {y} %(name0)s", "Condition", "S"),
        (24, "Twin", "Condition", "S"),
        (25, "twin", "Condition", "S"),
    ]
    return {
        "person": pl.DataFrame({"person_id": [*people[20:], *people[20:40]]}),
        "observation_period": pl.DataFrame(
            {
                "person_id": period_people,
                "observation_period_start_date": start_days.cast(pl.Date),
                "observation_period_end_date": end_days.cast(pl.Date),
            }
        ),
        "drug_era": simulate_records(700, [11, 12, 99], "drug_concept_id", "drug_era_start_date"),
        "condition_occurrence": simulate_records(
            9000, [20, 21, 22, 23, 98], "condition_concept_id", "condition_start_date"
        ),
        "concept": pl.DataFrame(
            concepts,
            schema=["concept_id", "concept_name", "domain_id", "standard_concept"],
            orient="row",
        ),
        "concept_ancestor": pl.DataFrame(
            {
                "ancestor_concept_id": [10.0, 10.0, 10.0, 11.0, 20.0, 20.0],
                "descendant_concept_id": [11, 11, 12, 11, 20, 21],
            }
        ),
    }


@pytest.fixture(scope="session")
def write_cdm(tmp_path_factory):
    """Write tables to a new directory, whose name a glob would misread."""

    def write_tables(tables, suffix=".parquet", **options):
        directory = tmp_path_factory.mktemp("cdm") / "claims' [1]"
        directory.mkdir()
        for name, table in tables.items():
            write = table.write_parquet if suffix == ".parquet" else table.write_csv
            write(directory / f"{name}{suffix}", **options)
        return directory

    return write_tables


@pytest.fixture(scope="session")
def postgres():
    """The server's URL, and a function that loads tables into a new schema."""
    url = require_environment("NOXSIFT_TEST_POSTGRES")
    import psycopg

    schemas = []
    with psycopg.connect(url, autocommit=True) as connection:

        def load_tables(tables):
            schemas.append(schema := f"Cdm 5% {uuid.uuid4().hex[:8]}")
            connection.execute(f'CREATE SCHEMA "{schema}"')
            for name, table in tables.items():
                columns = ", ".join(
                    f'"{column.name}" {POSTGRES_TYPES[column.dtype]}' for column in table
                )
                connection.execute(f'CREATE TABLE "{schema}".{name} ({columns})')
                table.write_csv(buffer := io.BytesIO(), include_header=False)
                with connection.cursor().copy(f'COPY "{schema}".{name} FROM STDIN CSV') as copy:
                    copy.write(buffer.getvalue())
            return schema

        yield url, load_tables
        for schema in schemas:
            connection.execute(f'DROP SCHEMA "{schema}" CASCADE')


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    require_environment("NOXSIFT_TEST_SPARK")
    from pyspark.sql import SparkSession

    # Compiling costs more than it saves on tables this small.
    config = {
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.log.level": "OFF",
        "spark.sql.ansi.enabled": "false",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.ui.enabled": "false",
    }
    session = SparkSession.builder.master("local[2]").config(map=config).getOrCreate()
    yield session
    session.stop()


@pytest.fixture(params=["duckdb", "postgres", "spark"])
def load_cdm(request, write_cdm):
    """A function that loads tables into an engine, and returns the keywords of `records`."""
    if request.param == "postgres":
        url, load_tables = request.getfixturevalue("postgres")
        return lambda tables: {"cdm": url, "schema": load_tables(tables)}
    if request.param == "spark":
        request.getfixturevalue("spark")
    return lambda tables: {"cdm": write_cdm(tables), "engine": request.param}
