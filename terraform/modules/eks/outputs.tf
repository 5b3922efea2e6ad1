output "name" {
  description = "The cluster's name, once it can run pods."
  value       = aws_eks_addon.volumes.cluster_name
}

output "endpoint" {
  description = "The address of its API."
  value       = aws_eks_cluster.this.endpoint
}

output "certificate" {
  description = "The API's certificate authority, in base64."
  value       = one(aws_eks_cluster.this.certificate_authority[*].data)
}

output "security_group_id" {
  description = "The security group of its nodes and pods."
  value       = aws_eks_cluster.this.vpc_config[0].cluster_security_group_id
}

output "autoscaler_policy_arn" {
  description = "What the cluster autoscaler may do."
  value       = aws_iam_policy.autoscaler.arn
}

output "gpu_taints" {
  description = "The keys of the GPU nodes' taints."
  value       = keys(local.groups.gpu.taints)
}
