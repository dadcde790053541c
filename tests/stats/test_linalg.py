import numba
import numpy as np
import pytest

from noxsift.stats.linalg import factorize_cholesky, solve_lower, solve_upper


@numba.njit
def solve_in_place(matrix, vector, is_small):
    factorize_cholesky(matrix, len(vector), is_small)
    solve_lower(matrix, vector, is_small)
    solve_upper(matrix, vector)


@pytest.mark.parametrize("is_small", [False, True])
@pytest.mark.parametrize("size", [0, 1, 3, 4, 11])
def test_cholesky_of_a_leading_block_equals_numpy(size, is_small):
    rng = np.random.default_rng(size)
    matrix, vector = np.cov(rng.normal(size=(12, 40))), rng.normal(size=size)
    block = matrix[:size, :size].copy()
    expected_solution = np.linalg.solve(block, vector)
    solve_in_place(matrix, vector, is_small)
    np.testing.assert_allclose(np.tril(matrix[:size, :size]), np.linalg.cholesky(block), atol=1e-14)
    np.testing.assert_allclose(vector, expected_solution, rtol=1e-12)
