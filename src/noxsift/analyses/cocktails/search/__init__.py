"""Exact search for the best cocktails, by branch and bound."""
