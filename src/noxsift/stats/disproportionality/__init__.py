"""Contingency tables, the gamma-Poisson shrinker, and adjustment for co-medication."""
