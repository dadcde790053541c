"""Simulated genetic association results, and their REGENIE and PLINK 2 files."""
