"""Statistics on plain arrays, with no knowledge of names, files or reports."""
