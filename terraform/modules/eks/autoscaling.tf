# AWS resources for the cluster autoscaler.

locals {
  node_templates = { for name, group in local.groups : name => merge(
    { for key, value in group.labels : "label/${key}" => value },
    { for key, value in group.taints : "taint/${key}" => "${value}:NoSchedule" },
    { "resources/ephemeral-storage" = "${local.disk_gb * 0.8}G" },
  ) }
}

# An empty group has no node to inspect, so these tags describe one. Tags on the node group
# itself would not reach its Auto Scaling group. EKS adds the tags by which that is discovered.
resource "aws_autoscaling_group_tag" "node_template" {
  for_each = merge([for group, tags in local.node_templates : {
    for key, value in tags : "${group}/${key}" => { group = group, key = key, value = value }
  }]...)

  autoscaling_group_name = one(flatten(aws_eks_node_group.this[each.value.group].resources[*].autoscaling_groups[*].name))

  tag {
    key                 = "k8s.io/cluster-autoscaler/node-template/${each.value.key}"
    value               = each.value.value
    propagate_at_launch = false
  }
}

resource "aws_iam_policy" "autoscaler" {
  name = "${var.name}-autoscaler"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Effect = "Allow"
        Action = [
          "autoscaling:DescribeAutoScalingGroups", "autoscaling:DescribeAutoScalingInstances",
          "autoscaling:DescribeLaunchConfigurations", "autoscaling:DescribeScalingActivities",
          "autoscaling:DescribeTags", "ec2:DescribeImages", "ec2:DescribeInstanceTypes",
          "ec2:DescribeLaunchTemplateVersions", "ec2:GetInstanceTypesFromInstanceRequirements",
          "eks:DescribeNodegroup",
        ]
        Resource = "*"
      },
      {
        Effect    = "Allow"
        Action    = ["autoscaling:SetDesiredCapacity", "autoscaling:TerminateInstanceInAutoScalingGroup"]
        Resource  = "*"
        Condition = { StringEquals = { "aws:ResourceTag/k8s.io/cluster-autoscaler/${var.name}" = "owned" } }
      },
    ]
  })
}
