from urllib.parse import urlsplit

import numpy as np
from polars.testing import assert_frame_equal

import noxsift as nx
from noxsift.simulation.records.cdm import simulate_cdm
from tests.analyses.records.conftest import postgres  # noqa: F401


def test_a_server_is_queried_on_each_run_and_its_password_is_never_written(
    postgres,  # noqa: F811
    tmp_path,
):
    address, load = postgres
    rng = np.random.default_rng(1)
    schema = load(simulate_cdm(3000, np.array([[8.0]]), ["cause"], ["Bleeding"], rng))
    (tmp_path / "reports.csv").write_text("drug,event\ncause,Bleeding\nother,Rash\n")
    (study := tmp_path / "study.toml").write_text(
        'data = "reports.csv"\nevent = "Bleeding"\ntop = 1\n'
        f'[records]\ncdm = "{address}"\nschema = "{schema}"'
    )
    for _ in range(2):
        result = nx.study.run(study, out=tmp_path / "out")
        assert result.diagnostics["steps"]["records"] == "computed"
    expected = nx.records(address, schema=schema, drug="cause", event="Bleeding")
    assert_frame_equal(result.tables["records"], expected.table)
    assert result.table["records"][0] == "supports"
    written = b"".join(p.read_bytes() for p in (tmp_path / "out").rglob("*") if p.is_file())
    assert (urlsplit(address).password or address).encode() not in written
