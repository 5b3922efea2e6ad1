#!/usr/bin/env bash
# Run by kubeflow.tf. It uses a separate kubeconfig, so it cannot target another cluster.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export KUBECONFIG=$scratch/config
aws eks update-kubeconfig --region "$REGION" --name "$CLUSTER"

upstream=https://github.com/kubeflow/pipelines//manifests/kustomize
kubectl apply --server-side --force-conflicts -k "$upstream/cluster-scoped-resources?ref=$VERSION&timeout=300"
kubectl wait --for=condition=Established --timeout=2m crd --all
kubectl apply --server-side --force-conflicts -k "$KUSTOMIZATION"
kubectl rollout status --namespace "$NAMESPACE" --timeout=15m deployment/ml-pipeline
