"""The drug hierarchy, and the mapping of reported drug names to ingredients."""
