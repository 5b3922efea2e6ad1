# Upstream's manifests and defaults name these services as NAME.kubeflow, wherever they run.
apiVersion: v1
kind: Service
metadata: {name: seaweedfs, namespace: kubeflow}
spec: {type: ExternalName, externalName: seaweedfs.penwatch.svc.cluster.local}
---
apiVersion: v1
kind: Service
metadata: {name: ml-pipeline, namespace: kubeflow}
spec: {type: ExternalName, externalName: ml-pipeline.penwatch.svc.cluster.local}
---
apiVersion: v1
kind: Service
metadata: {name: metadata-grpc-service, namespace: kubeflow}
spec: {type: ExternalName, externalName: metadata-grpc-service.penwatch.svc.cluster.local}
