"""Meta-analysis of the same drug-event pairs across several sources."""
