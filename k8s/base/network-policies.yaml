# Deny all ingress by default. The other policies add exceptions.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-ingress}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ray-nodes}
spec:
  podSelector: &ray-nodes
    matchExpressions:
      - {key: penwatch/ray, operator: In, values: [head, worker]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *ray-nodes
---
# The submitter starts the job, and KubeRay's operator polls its status.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ray-jobs-api}
spec:
  podSelector:
    matchLabels: {penwatch/ray: head}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {penwatch/ray: submitter}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kuberay}
      ports:
        - port: 8265
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: mlflow}
spec:
  podSelector:
    matchLabels: {app: mlflow}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: workflows.argoproj.io/workflow, operator: Exists}
      ports:
        - port: 5000
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: review}
spec:
  podSelector:
    matchLabels: {app: review}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {penwatch/ingress: "true"}
      ports:
        - port: 8000
---
# Kubeflow Pipelines shares this namespace. Its services accept connections from each other and steps.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: kubeflow}
spec:
  podSelector: &kubeflow
    matchLabels: {application-crd-id: kubeflow-pipelines}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *kubeflow
    - from:
        - podSelector:
            matchExpressions:
              - {key: workflows.argoproj.io/workflow, operator: Exists}
      ports:
        - port: 8887  # API
        - port: 8888
        - port: 8080  # Metadata
        - port: 8333  # Artifacts
