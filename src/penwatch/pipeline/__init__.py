"""The nightly job's five stages. Each reads and writes storage, and calls no other stage."""
