# Kubeflow Pipelines, standalone. Upstream's cluster-scoped-resources must be applied first:
# they contain its CRDs and the namespace `kubeflow`. See docs/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pipelines
  - aliases.yaml
