"""Calibration, heterogeneity and shrinkage of estimates from several sources."""
