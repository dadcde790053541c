"""Bayesian shrinkage regression of one event on all drugs."""
