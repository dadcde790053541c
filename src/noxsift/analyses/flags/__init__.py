"""The counts and flags that say what, other than the drug, may explain a row."""
