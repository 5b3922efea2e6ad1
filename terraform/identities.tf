# The IAM permissions of each Kubernetes service account.

locals {
  policy_arns = merge(local.storage.policy_arns, { autoscaler = module.eks.autoscaler_policy_arn })
  service_accounts = {
    penwatch-pipeline  = { namespace = local.namespace, role = "pipeline" }
    penwatch-ray       = { namespace = local.namespace, role = "pipeline" }
    penwatch-review    = { namespace = local.namespace, role = "pipeline" }
    mlflow             = { namespace = local.namespace, role = "mlflow" }
    cluster-autoscaler = { namespace = "kube-system", role = "autoscaler" }
  }
}

module "pod_role" {
  source   = "./modules/role"
  for_each = toset([for account in local.service_accounts : account.role])

  name        = "${var.name}-${each.key}"
  service     = "pods.eks"
  policy_arns = [local.policy_arns[each.key]]
}

resource "aws_eks_pod_identity_association" "this" {
  for_each = local.service_accounts

  cluster_name    = module.eks.name
  namespace       = each.value.namespace
  service_account = each.key
  role_arn        = module.pod_role[each.value.role].arn
}
