"""Selection of findings, p-values, interaction verdicts and null distributions."""
