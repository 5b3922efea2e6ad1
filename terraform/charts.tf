resource "helm_release" "autoscaler" {
  name       = "cluster-autoscaler"
  namespace  = aws_eks_pod_identity_association.this["cluster-autoscaler"].namespace
  repository = "https://kubernetes.github.io/autoscaler"
  chart      = "cluster-autoscaler"
  version    = "9.59.0"

  values = [yamlencode({
    awsRegion     = var.region
    autoDiscovery = { clusterName = module.eks.name }
    image         = { tag = "v${var.kubernetes_version}.0" }
    rbac          = { serviceAccount = { name = aws_eks_pod_identity_association.this["cluster-autoscaler"].service_account } }
    extraArgs = {
      expander                 = "least-waste"
      scale-down-unneeded-time = "5m"
    }
  })]
}

resource "helm_release" "nvidia_device_plugin" {
  name       = "nvidia-device-plugin"
  namespace  = "kube-system"
  repository = "https://nvidia.github.io/k8s-device-plugin"
  chart      = "nvidia-device-plugin"
  version    = "0.17.1"

  values = [yamlencode({
    tolerations = [for key in module.eks.gpu_taints : { key = key, operator = "Exists", effect = "NoSchedule" }]
  })]

  depends_on = [module.eks]
}

resource "helm_release" "kuberay" {
  name             = "kuberay-operator"
  namespace        = "kuberay"
  create_namespace = true
  repository       = "https://ray-project.github.io/kuberay-helm"
  chart            = "kuberay-operator"
  version          = "1.7.0"

  depends_on = [module.eks]
}
