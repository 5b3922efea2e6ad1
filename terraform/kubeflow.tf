# Kubeflow Pipelines has no Helm chart, so kubectl installs it from k8s/kubeflow.

locals {
  kubeflow_version = "2.17.0"
  kubeflow_folder  = "${path.module}/../k8s/kubeflow"
}

resource "kubernetes_storage_class_v1" "default" {
  metadata {
    name        = "gp3"
    annotations = { "storageclass.kubernetes.io/is-default-class" = "true" }
  }

  storage_provisioner    = "ebs.csi.aws.com"
  volume_binding_mode    = "WaitForFirstConsumer"
  allow_volume_expansion = true
  parameters             = { type = "gp3", encrypted = "true" }

  depends_on = [module.eks]
}

# Its volumes are deleted with the namespace, so no destroy step is needed.
resource "terraform_data" "kubeflow" {
  triggers_replace = {
    version   = local.kubeflow_version
    namespace = kubernetes_namespace_v1.penwatch.metadata[0].uid
    files     = [for file in fileset(local.kubeflow_folder, "**/*.yaml") : filesha256("${local.kubeflow_folder}/${file}")]
  }

  provisioner "local-exec" {
    command = "bash ${path.module}/install_kubeflow.sh"
    environment = {
      CLUSTER       = module.eks.name
      REGION        = var.region
      VERSION       = local.kubeflow_version
      KUSTOMIZATION = local.kubeflow_folder
      NAMESPACE     = local.namespace
    }
  }

  depends_on = [kubernetes_storage_class_v1.default, helm_release.autoscaler]
}
