"""MCMC for logistic regression under the regularised horseshoe or the Bayesian lasso.

Read `priors` and `likelihood` for the model, `iteration` for the order of the moves, and `sampler`
for the entry point. Approximations only generate proposals; the exact posterior accepts them.
"""
