"""Event terms and their groups."""
