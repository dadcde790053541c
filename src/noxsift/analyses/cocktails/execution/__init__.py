"""Runs events and permutations in worker processes or on a Dask cluster, with checkpoints."""
