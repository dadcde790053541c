"""`python -m benchmarks --help` says how to run these.

`workloads.py` lists what is timed. A module that defines `run_benchmark()` is a standalone
benchmark: a comparison with peers, or a study of accuracy.
"""
