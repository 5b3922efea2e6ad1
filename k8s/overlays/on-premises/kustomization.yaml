apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: penwatch
resources:
  - ../../base
  - postgres.yaml
generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: penwatch-env
    behavior: merge
    envs: [settings.env]
    literals:
      - PENWATCH_REVIEW_SITE=north-farm  # The site that the review page shows.
  - name: penwatch-sites
    files:
      - sites/north-farm.yaml
replacements:
  - source: {kind: ConfigMap, name: penwatch-env, fieldPath: data.PENWATCH_IMAGE}
    targets:
      - select: {kind: Deployment, name: mlflow}
        fieldPaths: ["spec.template.spec.containers.[name=mlflow].image"]
      - select: {kind: Deployment, name: review}
        fieldPaths: ["spec.template.spec.containers.[name=review].image"]
