# A node is not ready without the first three, and the last two are not ready without a node.

resource "aws_eks_addon" "on_every_node" {
  for_each = {
    # Without this setting, network policies are accepted but not enforced.
    vpc-cni                = jsonencode({ enableNetworkPolicy = "true" })
    kube-proxy             = null
    eks-pod-identity-agent = null
  }

  cluster_name         = aws_eks_cluster.this.name
  addon_name           = each.key
  configuration_values = each.value
}

resource "aws_eks_addon" "dns" {
  cluster_name = aws_eks_node_group.this["system"].cluster_name
  addon_name   = "coredns"
}

module "volumes_role" {
  source = "../role"

  name        = "${var.name}-volumes"
  service     = "pods.eks"
  policy_arns = ["${local.managed}/service-role/AmazonEBSCSIDriverPolicy"]
}

resource "aws_eks_addon" "volumes" {
  cluster_name = aws_eks_addon.dns.cluster_name
  addon_name   = "aws-ebs-csi-driver"

  pod_identity_association {
    service_account = "ebs-csi-controller-sa"
    role_arn        = module.volumes_role.arn
  }
}
