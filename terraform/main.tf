# Resources that can be destroyed and recreated. Apply storage/ first.

data "aws_ssm_parameter" "storage" {
  name = "/${var.name}/storage"
}

locals {
  storage = jsondecode(data.aws_ssm_parameter.storage.insecure_value)
}

module "network" {
  source = "./modules/network"

  name = var.name
  cidr = var.vpc_cidr
}

module "eks" {
  source = "./modules/eks"

  name               = var.name
  kubernetes_version = var.kubernetes_version
  subnet_ids         = module.network.subnet_ids
  api_allowed_cidrs  = var.api_allowed_cidrs
  admin_arns         = var.admin_arns
  nodes              = { system = var.system_nodes, cpu = var.cpu_nodes, gpu = var.gpu_nodes }
}

module "database" {
  source = "./modules/database"

  name                     = "${var.name}-mlflow"
  vpc_id                   = module.network.vpc_id
  subnet_ids               = module.network.subnet_ids
  client_security_group_id = module.eks.security_group_id
  snapshot                 = var.mlflow_snapshot
}

resource "aws_ecr_repository" "this" {
  name = var.name
  # Nodes cache images by tag, and all of a Ray cluster must run the same one.
  image_tag_mutability = "IMMUTABLE"
  force_delete         = true

  image_scanning_configuration {
    scan_on_push = true
  }
}
