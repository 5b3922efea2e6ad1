# A standalone installation runs every pipeline in its own namespace, so install it in penwatch's.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: penwatch
resources:
  - https://github.com/kubeflow/pipelines//manifests/kustomize/env/platform-agnostic?ref=2.17.0&timeout=300
patches:
  - target: {kind: Deployment, name: ml-pipeline}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: ml-pipeline}
      spec:
        template:
          spec:
            containers:
              - name: ml-pipeline-api-server
                env:
                  - {name: DEFAULTPIPELINERUNNERSERVICEACCOUNT, value: penwatch-pipeline}
  # Pod Security rejects a step that does not declare this.
  - target: {kind: ConfigMap, name: pipeline-install-config}
    patch: |
      - {op: add, path: /data/defaultSecurityContextRunAsNonRoot, value: "true"}
  # These serve only version 1 pipelines, and would install a webhook for the whole cluster.
  - target: {kind: Deployment, name: cache-server|cache-deployer-deployment}
    patch: |
      $patch: delete
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: any}
  # Upstream's account for steps may read every secret and start any pod.
  - target: {kind: RoleBinding, name: pipeline-runner-binding}
    patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: any}
