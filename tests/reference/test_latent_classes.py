import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from stepmix import StepMix

from noxsift.stats.latent_classes import fit_latent_classes


def test_latent_classes_equal_stepmix():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1.5] * 3, (3, 12))[rng.integers(0, 3, 400)]
    levels = (rng.random((400, 12, 1)) > probabilities.cumsum(axis=2)).sum(axis=2)
    actual = fit_latent_classes(levels, 3, rng, smoothing=1e-9, tolerance=1e-9)
    reference = StepMix(3, measurement="categorical", n_init=3, random_state=0, progress_bar=0)
    reference.fit(levels)
    assert actual.log_likelihood == pytest.approx(reference.score(levels) * 400, abs=1e-3)
    assert actual.bic == pytest.approx(reference.bic(levels), abs=1e-2)
    assert adjusted_rand_score(actual.posterior.argmax(axis=1), reference.predict(levels)) > 0.99
