"""Simulated data whose true effects are known. The same seed gives identical data."""
