"""Kubernetes support: the bodies of the Kubeflow components, and the Ray jobs that they launch."""
