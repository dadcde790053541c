"""The inverted index of the reports, baseline risks, and the counts and scores of cocktails."""
