"""Kubeflow pipelines. `python -m pipelines.compile` writes `compiled/` from them."""
