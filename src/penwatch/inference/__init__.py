"""Run a model on frames: the scan and the confirmation."""
