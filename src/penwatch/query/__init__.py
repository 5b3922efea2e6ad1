"""Run read-only SQL queries over the published tables, and format or export the results."""
