"""The paper's horseshoe in NumPyro and nutpie: `python peer_samplers.py PEER INPUT.npz`.

It does not import noxsift, so it runs in any environment that has the peer. Both peers use
rstanarm's non-centred parameterisation and a target acceptance of 0.8, at which they are fastest.
The time includes warm-up and excludes compilation. The output is one line of JSON.
"""

import json
import sys
import time

import numpy as np

CHAINS, WARM_UP, DRAWS = 2, 500, 1000


def sample_with_nutpie(x, y, scale, slab):
    import nutpie
    import pymc as pm

    width = x.shape[1]
    with pm.Model() as model:
        tau = scale * pm.HalfNormal("g1") * pm.InverseGamma("g2", 0.5, 0.5) ** 0.5
        local = (
            pm.HalfNormal("l1", shape=width) * pm.InverseGamma("l2", 0.5, 0.5, shape=width) ** 0.5
        )
        c2 = slab**2 * pm.InverseGamma("c2", 2, 2)
        sd = tau * (c2 * local**2 / (c2 + tau**2 * local**2)) ** 0.5
        beta = pm.Deterministic("beta", pm.Normal("z", shape=width) * sd)
        pm.Bernoulli("y", logit_p=pm.Normal("a", 0, 2.5) + pm.math.dot(x, beta), observed=y)
    compiled = nutpie.compile_pymc_model(model)
    start = time.process_time()
    trace = nutpie.sample(
        compiled, draws=DRAWS, tune=WARM_UP, chains=CHAINS, cores=1, seed=1, progress_bar=False
    )
    return trace.posterior["beta"].values, time.process_time() - start


def sample_with_numpyro(x, y, scale, slab):
    import jax
    import numpyro
    from numpyro import distributions as dist
    from numpyro import sample

    numpyro.enable_x64()

    def compute_coefficients(sites):
        tau, local = scale * sites["g1"] * sites["g2"] ** 0.5, sites["l1"] * sites["l2"] ** 0.5
        c2 = slab**2 * sites["c2"]
        return sites["z"] * tau * (c2 * local**2 / (c2 + tau**2 * local**2)) ** 0.5

    def define_model():
        shape = [x.shape[1]]
        priors = {
            "g1": dist.HalfNormal(),
            "g2": dist.InverseGamma(0.5, 0.5),
            "l1": dist.HalfNormal().expand(shape),
            "l2": dist.InverseGamma(0.5, 0.5).expand(shape),
            "c2": dist.InverseGamma(2, 2),
            "z": dist.Normal().expand(shape),
        }
        beta = compute_coefficients({name: sample(name, prior) for name, prior in priors.items()})
        logits = sample("a", dist.Normal(0, 2.5)) + jax.numpy.dot(x, beta)
        sample("y", dist.Bernoulli(logits=logits), obs=y)

    nuts = numpyro.infer.NUTS(define_model)
    initial_states = [
        nuts.init(jax.random.PRNGKey(n), WARM_UP, None, (), {}) for n in range(CHAINS)
    ]
    constrain = nuts.postprocess_fn((), {})

    def take_step(state, _):
        state = nuts.sample(state, (), {})
        return state, compute_coefficients(constrain(state.z))

    chain = jax.jit(lambda state: jax.lax.scan(take_step, state, length=WARM_UP + DRAWS)[1])
    compiled = chain.lower(initial_states[0]).compile()
    start = time.process_time()
    draws = np.array([compiled(state)[WARM_UP:] for state in initial_states])
    return draws, time.process_time() - start


if __name__ == "__main__":
    peer, path = sys.argv[1:]
    inputs = np.load(path)
    centered = inputs["x"] - inputs["x"].mean(axis=0)
    sampler = {"nutpie": sample_with_nutpie, "numpyro": sample_with_numpyro}[peer]
    beta, seconds = sampler(centered, inputs["y"], float(inputs["scale"]), float(inputs["slab"]))
    np.save(path.removesuffix(".npz") + f"-{peer}.npy", beta)
    print(json.dumps({"cpu_seconds": seconds}))
