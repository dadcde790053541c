"""Disproportionality analysis: `screen`, and `adjust` for co-medication."""
