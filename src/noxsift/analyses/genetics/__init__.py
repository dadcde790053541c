"""Builds and classifies an atlas of associations between a variant, a drug and a reaction."""
