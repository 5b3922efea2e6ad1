"""Kubeflow components. Each function's name is its task's name.

Kubeflow copies only a function's source into its pod, so each imports its own dependencies.
"""
