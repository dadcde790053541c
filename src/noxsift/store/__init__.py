"""The store: one partition per imported file set, and an index over all partitions."""
