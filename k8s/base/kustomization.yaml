# An overlay adds the site files, the image and the S3 and PostgreSQL endpoints.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: penwatch
resources:
  - namespace.yaml
  - rbac.yaml
  - network-policies.yaml
  - quotas.yaml
  - mlflow.yaml
  - review.yaml
generatorOptions:
  disableNameSuffixHash: true  # Pipelines and RayJobs refer to these by name.
configMapGenerator:
  - name: penwatch-env
    literals:
      - MLFLOW_TRACKING_URI=http://mlflow.penwatch.svc:5000
