apiVersion: v1
kind: ServiceAccount
metadata: {name: penwatch-pipeline}
---
# KubeRay grants this account what each cluster's autoscaler needs, for as long as it exists.
apiVersion: v1
kind: ServiceAccount
metadata: {name: penwatch-ray}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: mlflow}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: penwatch-review}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: penwatch-launcher}
rules:
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [penwatch-env], verbs: [get]}
---
# Permissions of Kubeflow's driver and launcher, and Argo's sidecar, which use the step's account.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: penwatch-step}
rules:
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [create, patch]}
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kfp-launcher], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [mlpipeline-minio-artifact], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: penwatch-launcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: penwatch-launcher}
subjects:
  - {kind: ServiceAccount, name: penwatch-pipeline}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: penwatch-step}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: penwatch-step}
subjects:
  - {kind: ServiceAccount, name: penwatch-pipeline}
