"""Simulated FAERS archives with known versions, deletions, duplicates and effects."""
