locals {
  disk_gb = 100
  groups = {
    system = { capacity = "ON_DEMAND", min = 2, image = "AL2023_x86_64_STANDARD", labels = {}, taints = {} }
    cpu = {
      capacity = "SPOT"
      min      = 0
      image    = "AL2023_x86_64_STANDARD"
      labels   = { "penwatch/workers" = "cpu" }
      taints   = { "penwatch/workers" = "cpu" }
    }
    gpu = {
      capacity = "SPOT"
      min      = 0
      image    = "AL2023_x86_64_NVIDIA"
      labels = {
        "penwatch/workers" = "gpu"
        # NVIDIA's device plugin runs where it finds this label.
        "nvidia.com/gpu.present" = "true"
        # The autoscaler waits for such a node's GPU to appear, instead of adding another node.
        "k8s.amazonaws.com/accelerator" = "nvidia"
      }
      taints = { "penwatch/workers" = "gpu", "nvidia.com/gpu" = "true" }
    }
  }
}

module "node_role" {
  source = "../role"

  name    = "${var.name}-node"
  service = "ec2"
  policy_arns = [
    for policy in ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryPullOnly"] :
    "${local.managed}/${policy}"
  ]
}

resource "aws_launch_template" "node" {
  name_prefix = "${var.name}-node-"

  # A hop limit of 1 prevents pods from assuming the node's role.
  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = "/dev/xvda"

    ebs {
      volume_type           = "gp3"
      volume_size           = local.disk_gb
      encrypted             = true
      delete_on_termination = true
    }
  }
}

resource "aws_eks_node_group" "this" {
  for_each = local.groups

  cluster_name    = aws_eks_cluster.this.name
  version         = aws_eks_cluster.this.version
  node_group_name = each.key
  node_role_arn   = module.node_role.arn
  subnet_ids      = var.subnet_ids
  capacity_type   = each.value.capacity
  ami_type        = each.value.image
  instance_types  = var.nodes[each.key].instance_types
  labels          = each.value.labels

  launch_template {
    id      = aws_launch_template.node.id
    version = aws_launch_template.node.latest_version
  }

  scaling_config {
    min_size     = each.value.min
    desired_size = each.value.min
    max_size     = var.nodes[each.key].max
  }

  dynamic "taint" {
    for_each = each.value.taints

    content {
      key    = taint.key
      value  = taint.value
      effect = "NO_SCHEDULE"
    }
  }

  lifecycle {
    ignore_changes = [scaling_config[0].desired_size] # Managed by the autoscaler.
  }

  depends_on = [aws_eks_addon.on_every_node]
}
