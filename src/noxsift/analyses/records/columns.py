"""The result columns of `records`."""

from noxsift.core.columns import Column, index_columns

RATE_RATIO_COLUMNS = index_columns(
    Column("drug", "text", "Drug", "The drug, with its descendant concepts."),
    Column("event", "text", "Event", "The event, with its descendant concepts."),
    Column("source", "text", "Source", "The database."),
    Column("log_estimate", "number", "Log rate ratio", "Natural logarithm of the rate ratio."),
    Column("se", "number", "SE", "Standard error of the log rate ratio."),
    Column("rate_ratio", "number", "Rate ratio", "Event rate in the risk over the control window."),
    Column("rate_ratio_lower", "number", "Lower", "Lower bound of the exact 95% interval."),
    Column("rate_ratio_upper", "number", "Upper", "Upper bound; empty if it is infinite."),
    Column("p", "number", "p", "Exact two-sided p-value for a ratio of 1, not calibrated."),
    Column("n_people", "count", "People", "People with enough observed days in both windows."),
    Column("events_risk", "count", "Events after", "Days with the event in the risk window."),
    Column("days_risk", "integer", "Risk days", "Observed person-days in the risk window."),
    Column("events_control", "count", "Events before", "Event days in the control window."),
    Column("days_control", "integer", "Control days", "Person-days in the control window."),
    Column("events_start", "count", "Events on day 0", "Events on the day of the first exposure."),
    Column("dispersion", "number", "Dispersion", "Variance inflation by a person's repeat events."),
    Column("period_start", "date", "Period start", "The earliest first exposure that is included."),
    Column("period_end", "date", "Period end", "The latest first exposure that is included."),
    Column("drug_concepts", "text", "Drug concepts", "The drug's concept ids."),
    Column("event_concepts", "text", "Event concepts", "The event's concept ids."),
    Column("event_tables", "text", "Event tables", "The tables that were read for the event."),
    Column("note", "text", "Note", "Why a value is empty, or how to read it."),
)
"""The columns of the main table, in order."""

RECORDS_COLUMNS = RATE_RATIO_COLUMNS | index_columns(
    Column("n_users", "count", "New users", "People first exposed within the selected dates."),
    Column("n_observed", "count", "Observed", "Those in the table person and observed that day."),
    Column("n_after_washout", "count", "After washout", "Those observed for the washout period."),
    Column("kind", "text", "Kind", "Drug or event."),
    Column("asked", "text", "Requested", "The name or id that was requested."),
    Column("concept_id", "text", "Concept id", "The id of the matched concept."),
    Column("concept_name", "text", "Concept name", "The name of the matched concept."),
    Column("problem", "text", "Problem", "Why the drug or event was skipped."),
)
