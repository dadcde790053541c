"""Record linkage: finds the reports that describe one patient's episode."""
