"""The papers' evaluations, rerun on simulated data."""
