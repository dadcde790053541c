"""Evidence on a drug-event pair from statements extracted from the published literature."""
