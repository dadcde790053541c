"""Functions of the gamma distribution for compiled code, which cannot call SciPy's.

References
----------
NIST Digital Library of Mathematical Functions, sections 5.11, 8.7, 8.9 and 8.12.
"""

import math

from noxsift.core.jit import jit

_SERIES_TOLERANCE = 1e-13
_LARGE_SHAPE = 100.0


@jit
def compute_log_moments(shape: float) -> tuple[float, float]:
    """Compute the mean and variance of ln X for X ~ Gamma(`shape`, 1): digamma and trigamma."""
    mean = variance = 0.0
    while shape < 10:
        inverse = 1 / shape
        mean -= inverse
        variance += inverse * inverse
        shape += 1
    r = 1 / shape
    s = r * r
    mean += math.log(shape) - r / 2 - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))
    variance += r + s / 2 + r * s * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s / 30)))
    return mean, variance


@jit
def evaluate_cdf(shape: float, log_gamma: float, x: float, log_x: float) -> tuple[float, float]:
    """Return P(X ≤ `x`) for X ~ Gamma(`shape`, 1), and its derivative with respect to ln x.

    `log_gamma` is ln Γ(shape).
    """
    if shape >= _LARGE_SHAPE:
        return _evaluate_large_shape_cdf(shape, x)
    log_density = shape * log_x - x - log_gamma
    if log_density < -40 and shape >= 1:
        return (1.0 if x > shape else 0.0), 0.0
    density = math.exp(log_density)
    if x < 2 * shape + 12:
        term = series = 1 / shape
        while term > _SERIES_TOLERANCE * series:
            shape += 1
            term *= x / shape
            series += term
        return density * series, density
    # In the far upper tail, ten terms of Legendre's continued fraction suffice.
    p, q = 0.0, 1.0
    for k in range(10, 0, -1):
        p, q = k * (k - shape) * q, (x + 2 * k + 1 - shape) * q - p
    return 1 - density / (x + 1 - shape - p / q), density


@jit
def _evaluate_large_shape_cdf(shape: float, x: float) -> tuple[float, float]:
    """Use Temme's uniform asymptotic expansion, whose cost does not depend on `shape`."""
    mu = x / shape - 1
    if abs(mu) < 1e-4:
        half_eta_squared = mu * mu * (1 / 2 - mu * (1 / 3 - mu / 4))
    else:
        half_eta_squared = mu - math.log1p(mu)
    if not shape * half_eta_squared < 40:
        return (1.0 if mu > 0 else 0.0), 0.0
    eta = math.copysign(math.sqrt(2 * half_eta_squared), mu)
    if abs(eta) < 0.02:
        c0 = -1 / 3 + eta * (1 / 12 - eta * (2 / 135 - eta / 864))
        c1 = -1 / 540 - eta * (1 / 288 - eta / 378)
    else:
        c0 = 1 / mu - 1 / eta
        c1 = 1 / eta**3 - 1 / mu**3 - 1 / mu**2 - 1 / (12 * mu)
    c2 = 25 / 6048 - eta * (139 / 51840 - eta / 1296)
    r = 1 / shape
    gaussian = math.exp(-shape * half_eta_squared) * math.sqrt(r / (2 * math.pi))
    cdf = math.erfc(-eta * math.sqrt(shape / 2)) / 2 - gaussian * (c0 + r * (c1 + r * c2))
    return cdf, gaussian * shape / (1 + r * (1 / 12 + r / 288))
