"""Simulated health records in the OMOP Common Data Model."""
