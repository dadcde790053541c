"""Writes posterior draws, as ArviZ's NetCDF or as a table."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from noxsift.core.arrays import Floats
from noxsift.core.errors import InputError
from noxsift.io.atomic import write_atomically
from noxsift.io.writers import validate_output_path, write_table
from noxsift.version import __version__

DRAW_FORMATS = (".nc", ".parquet", ".csv")


def resolve_draw_paths(path: str | PathLike[str], priors: Sequence[str]) -> dict[str, Path]:
    """Validate `path`, and return each prior's file. Several priors are appended to the stem."""
    path = validate_output_path(path, DRAW_FORMATS)
    if path.suffix.lower() == ".nc" and find_spec("h5py") is None:
        raise InputError(
            "h5py_missing",
            t"{path.name} cannot be written: .nc files require the h5py package, which is not "
            t"installed and has no build for Python 3.15. Write .parquet or .csv, or install "
            t"noxsift on Python 3.14.",
            parameter="write_draws",
        )
    if len(priors) == 1:
        return {priors[0]: path}
    return {prior: path.with_stem(f"{path.stem}_{prior}") for prior in priors}


def write_draw_file(path: Path, draws: Mapping[str, Floats], terms: Sequence[str]) -> None:
    """Write arrays of chains by draws. `draws["beta"]` has `terms` as a third axis."""
    if path.suffix.lower() == ".nc":
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(_encode_netcdf(draws, terms))
        return
    # The dots and parentheses prevent clashes with drug names, as in R's posterior package.
    chain, iteration = np.indices(draws["beta"].shape[:2]) + 1
    columns: dict[str, Any] = {".chain": chain, ".iteration": iteration}
    columns |= {term: draws["beta"][..., index] for index, term in enumerate(terms)}
    columns |= {f"({name})": values for name, values in draws.items() if name != "beta"}
    write_table(path, pl.DataFrame({name: values.ravel() for name, values in columns.items()}))


def _encode_netcdf(draws: Mapping[str, Floats], terms: Sequence[str]) -> bytes:
    """Encode in memory, because HDF5 crashes the process on a full disk."""
    import h5netcdf
    import h5py  # type: ignore[import-untyped, unused-ignore]

    dimensions = dict(zip(("chain", "draw", "term"), draws["beta"].shape, strict=True))
    with h5netcdf.File(buffer := BytesIO(), "w") as file:
        group = file.create_group("posterior")
        group.attrs["inference_library"] = "noxsift"
        group.attrs["inference_library_version"] = __version__
        group.dimensions = dimensions
        for name in ("chain", "draw"):
            group.create_variable(name, (name,), data=np.arange(dimensions[name]))
        variable = group.create_variable("term", ("term",), dtype=h5py.string_dtype())
        variable[:] = np.array(terms, object)
        for name, values in draws.items():
            group.create_variable(name, tuple(dimensions)[: values.ndim], data=values)
    return buffer.getvalue()
