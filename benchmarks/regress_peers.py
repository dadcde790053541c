"""Shrinkage regression: effective draws per CPU second, compared with other samplers.

The peers run in the interpreter that NOXSIFT_PEER_PYTHON names, or else in this one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import SHARED_DIRECTORY, print_row

ADRED_PATH = SHARED_DIRECTORY / "data" / "regression" / "adred_like.csv.gz"
RSTANARM_ESS_PER_SECOND = 1.75
"""Recorded on a 2.6 GHz Xeon, with 2 chains of 500 warm-up and 500 kept draws."""
_SINGLE_THREAD_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false",
}


def measure_efficiency():
    """Return the smallest bulk ESS per CPU second, the draws, and the peers' input arrays.

    The time includes warm-up and diagnostics, but not compilation.
    """
    import noxsift as nx
    from noxsift.analyses.regression.design import build_design
    from noxsift.analyses.regression.priors import build_prior
    from noxsift.analyses.regression.settings import RegressionSettings
    from noxsift.stats.horseshoe.sampler import SamplerConfig, sample_posterior

    covariates = "age,sex_female,excluded_drugs,cyp*"
    settings = RegressionSettings(covariates=covariates, paper=True, expected_drugs=9)
    design = build_design(nx.read(ADRED_PATH, drug_column="drug_*"), settings)
    predictors, is_case = design.predictors, design.cases.mask
    prior = build_prior("horseshoe", design, settings)
    sample_posterior(predictors, is_case, prior, SamplerConfig(max_draws=10))
    rates = []
    for seed in (1, 2, 3):
        start = time.process_time()
        posterior = sample_posterior(
            predictors, is_case, prior, SamplerConfig(seed=seed, threads=1)
        )
        rates.append(posterior.convergence.ess_bulk.min() / (time.process_time() - start))
    matrix = np.hstack([predictors.numeric, predictors.indicators.toarray()])
    arrays = {"x": matrix, "y": is_case.astype(int), "scale": prior.scale, "slab": prior.slab}
    return float(np.median(rates)), posterior.coefficients[..., 1:], arrays


def compare_with_peers(peers=("nutpie", "numpyro")):
    from arviz_stats.base import array_stats

    rate, draws, arrays = measure_efficiency()
    speedup = rate / RSTANARM_ESS_PER_SECOND
    target = f"{speedup:.0f} × rstanarm's recorded {RSTANARM_ESS_PER_SECOND}; 25 ×"
    print_row("horseshoe on adred_like, smallest bulk ESS per CPU second", f"{rate:.0f}", target)
    python = os.environ.get("NOXSIFT_PEER_PYTHON", sys.executable)
    for peer in peers:
        workload = f"the same in {peer}"
        if subprocess.run([python, "-c", f"import {peer}"], capture_output=True).returncode:
            print_row(workload, "not installed", "install it, or set NOXSIFT_PEER_PYTHON")
            continue
        with tempfile.TemporaryDirectory() as directory:
            np.savez(path := Path(directory) / "input.npz", **arrays)
            command = [python, Path(__file__).with_name("peer_samplers.py"), peer, path]
            environment = os.environ | _SINGLE_THREAD_ENVIRONMENT
            output = subprocess.check_output(command, env=environment, text=True)
            peer_draws = np.load(path.with_name(f"input-{peer}.npy"))
        seconds = json.loads(output.splitlines()[-1])["cpu_seconds"]
        peer_rate = array_stats.ess(peer_draws, chain_axis=0, draw_axis=1).min() / seconds
        differences = (peer_draws.mean((0, 1)) - draws.mean((0, 1))) / draws.std((0, 1))
        measured = (
            f"{peer_rate:.1f} ({seconds:.0f} s; means within {abs(differences).max():.2f} SD)"
        )
        print_row(workload, measured, f"noxsift is {rate / peer_rate:.0f} ×; 8 ×")


def run_benchmark():
    if ADRED_PATH.exists():
        compare_with_peers()
