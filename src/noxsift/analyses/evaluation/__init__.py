"""Evaluation of scores against positive and negative controls."""
