"""Simulated hospital admissions."""
