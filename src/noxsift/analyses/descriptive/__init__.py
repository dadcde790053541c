"""Descriptive analyses: `describe`, `cases`, `find` and `info`."""
