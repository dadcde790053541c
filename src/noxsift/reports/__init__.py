"""`Reports`, and their selection, stratification and deduplication."""
