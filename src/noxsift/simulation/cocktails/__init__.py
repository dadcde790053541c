"""Simulated reports in which drug combinations cause an event."""
