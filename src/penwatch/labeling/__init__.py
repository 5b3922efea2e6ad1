"""Turn verdicts into labeled frames and versioned datasets."""
