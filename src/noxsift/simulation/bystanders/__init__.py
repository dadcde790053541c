"""Simulated reports in which co-medications of a causal drug appear to cause its event."""
