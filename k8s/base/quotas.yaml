# Capacity for 32 CPU workers and 4 GPU workers, in addition to heads, the steps, Kubeflow and MLflow.
apiVersion: v1
kind: ResourceQuota
metadata: {name: penwatch}
spec:
  hard:
    requests.cpu: "280"
    requests.memory: 600Gi
    requests.nvidia.com/gpu: "4"
    requests.storage: 200Gi
    count/rayjobs.ray.io: "100"
    services.loadbalancers: "0"
    services.nodeports: "0"
---
# The quota rejects a container without requests, and some of Kubeflow's have none.
apiVersion: v1
kind: LimitRange
metadata: {name: penwatch}
spec:
  limits:
    - type: Container
      defaultRequest: {cpu: 50m, memory: 64Mi}
