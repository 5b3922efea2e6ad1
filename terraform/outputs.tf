locals {
  version = regex("(?m)^version = \"(.+)\"", file("${path.module}/../pyproject.toml"))[0]
  image   = "${aws_ecr_repository.this.repository_url}:${coalesce(var.image_tag, local.version)}"
}

output "image" {
  description = "Where to push the CPU image. The CUDA image is this and -cuda."
  value       = local.image
}

output "kubeconfig_command" {
  description = "Points kubectl at the cluster."
  value       = "aws eks update-kubeconfig --region ${var.region} --name ${module.eks.name}"
}

output "kustomize_env" {
  description = "The text of k8s/overlays/eks/terraform.env."
  value       = <<-ENV
    AWS_DEFAULT_REGION=${var.region}
    MLFLOW_ARTIFACTS=${local.storage.mlflow_artifacts}
    PENWATCH_IMAGE=${local.image}
  ENV
}
