"""The tables and columns of the OMOP Common Data Model (CDM) 5.4 that `records` reads."""

VOCABULARY_TABLES = ("concept", "concept_ancestor")
DOMAIN_TABLES = {
    "condition": "condition_occurrence",
    "observation": "observation",
    "procedure": "procedure_occurrence",
    "measurement": "measurement",
    "device": "device_exposure",
    "visit": "visit_occurrence",
    "specimen": "specimen",
    "drug": "drug_exposure",
}
"""The table that holds the records of each domain, by its lower-case `domain_id`."""
RECORD_COLUMNS = {
    "condition_occurrence": ("condition_concept_id", "condition_start_date"),
    "condition_era": ("condition_concept_id", "condition_era_start_date"),
    "observation": ("observation_concept_id", "observation_date"),
    "procedure_occurrence": ("procedure_concept_id", "procedure_date"),
    "measurement": ("measurement_concept_id", "measurement_date"),
    "device_exposure": ("device_concept_id", "device_exposure_start_date"),
    "visit_occurrence": ("visit_concept_id", "visit_start_date"),
    "specimen": ("specimen_concept_id", "specimen_date"),
    "drug_exposure": ("drug_concept_id", "drug_exposure_start_date"),
    "drug_era": ("drug_concept_id", "drug_era_start_date"),
}
"""The concept column and the date column of each table of records."""
CDM_TABLES = {*VOCABULARY_TABLES, "person", "observation_period", *RECORD_COLUMNS}
