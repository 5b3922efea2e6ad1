"""Fit a model's verifier. Only a model that has none yet needs the `torch` extra."""
