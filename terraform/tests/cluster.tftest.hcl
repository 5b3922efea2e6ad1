mock_provider "aws" {
  mock_data "aws_ssm_parameter" {
    defaults = {
      insecure_value = <<-JSON
        {
          "mlflow_artifacts": "s3://models/mlflow",
          "policy_arns": {
            "pipeline": "arn:aws:iam::111122223333:policy/pipeline",
            "mlflow": "arn:aws:iam::111122223333:policy/mlflow"
          }
        }
      JSON
    }
  }
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }
  mock_data "aws_availability_zones" {
    defaults = { names = ["eu-west-1a", "eu-west-1b"] }
  }
  mock_resource "aws_ecr_repository" {
    override_during = plan
    defaults        = { repository_url = "111122223333.dkr.ecr.eu-west-1.amazonaws.com/penwatch" }
  }
  mock_resource "aws_route_table" {
    override_during = plan
    defaults        = { id = "rtb-public" }
  }
}

mock_provider "helm" {}

mock_provider "kubernetes" {}

variables {
  name              = "penwatch"
  region            = "eu-west-1"
  api_allowed_cidrs = ["203.0.113.7/32"]
  subnet_ids        = ["subnet-a", "subnet-b"]
}

run "whole" {
  command = plan

  assert {
    error_message = "The pipeline and MLflow must each have their own policy and no other."
    condition = alltrue([
      for who in ["pipeline", "mlflow"] : module.pod_role[who].policy_arns == ["arn:aws:iam::111122223333:policy/${who}"]
    ])
  }

  assert {
    error_message = "Steps and Ray must have the pipeline's role, and MLflow its own."
    condition = { for name, account in local.service_accounts : name => account.role } == {
      penwatch-pipeline = "pipeline", penwatch-ray = "pipeline", penwatch-review = "pipeline", mlflow = "mlflow", cluster-autoscaler = "autoscaler"
    }
  }

  assert {
    error_message = "The namespace must enforce the restricted standard."
    condition     = kubernetes_namespace_v1.penwatch.metadata[0].labels["pod-security.kubernetes.io/enforce"] == "restricted"
  }

  assert {
    error_message = "The device plugin must tolerate both taints of a GPU node."
    condition     = toset(yamldecode(helm_release.nvidia_device_plugin.values[0]).tolerations[*].key) == toset(["penwatch/workers", "nvidia.com/gpu"])
  }

  assert {
    error_message = "Images must not stop a destroy."
    condition     = aws_ecr_repository.this.force_delete
  }
}

run "the_api_is_not_opened_to_the_world" {
  command = plan

  variables {
    api_allowed_cidrs = ["203.0.113.7/32", "0.0.0.0/0"]
  }

  expect_failures = [var.api_allowed_cidrs]
}

run "nor_by_an_empty_list" {
  command = plan

  variables {
    api_allowed_cidrs = []
  }

  expect_failures = [var.api_allowed_cidrs]
}

run "eks" {
  command = plan

  module {
    source = "./modules/eks"
  }

  variables {
    kubernetes_version = "1.35"
    admin_arns         = []
    nodes = {
      system = { instance_types = ["m6i.xlarge"], max = 3 }
      cpu    = { instance_types = ["m6i.2xlarge"], max = 3 }
      gpu    = { instance_types = ["g5.2xlarge"], max = 3 }
    }
  }

  assert {
    error_message = "Workers must be spot machines that start from zero."
    condition = alltrue([for name in ["cpu", "gpu"] : (
      aws_eks_node_group.this[name].capacity_type == "SPOT" && aws_eks_node_group.this[name].scaling_config[0].min_size == 0
    )])
  }

  assert {
    error_message = "The autoscaler must know an empty group's label and taint."
    condition = alltrue([for name in ["cpu", "gpu"] : (
      aws_autoscaling_group_tag.node_template["${name}/label/penwatch/workers"].tag[0].value == name &&
      aws_autoscaling_group_tag.node_template["${name}/taint/penwatch/workers"].tag[0].value == "${name}:NoSchedule"
    )])
  }

  assert {
    error_message = "The system group must be on demand and untainted."
    condition     = aws_eks_node_group.this["system"].capacity_type == "ON_DEMAND" && length(aws_eks_node_group.this["system"].taint) == 0
  }

  assert {
    error_message = "The autoscaler must resize only this cluster's groups."
    condition = alltrue([for rule in jsondecode(aws_iam_policy.autoscaler.policy).Statement : (
      alltrue([for action in rule.Action : can(regex(":(Describe|Get)", action))]) ||
      try(rule.Condition.StringEquals["aws:ResourceTag/k8s.io/cluster-autoscaler/penwatch"], "") == "owned"
    )])
  }

  assert {
    error_message = "The API must answer only the given addresses."
    condition     = aws_eks_cluster.this.vpc_config[0].public_access_cidrs == toset(["203.0.113.7/32"])
  }

  assert {
    error_message = "Network policies must be enforced."
    condition     = jsondecode(aws_eks_addon.on_every_node["vpc-cni"].configuration_values).enableNetworkPolicy == "true"
  }

  assert {
    error_message = "Pods must not get their node's role."
    condition     = aws_launch_template.node.metadata_options[0].http_tokens == "required" && aws_launch_template.node.metadata_options[0].http_put_response_hop_limit == 1
  }
}

run "network" {
  command = plan

  module {
    source = "./modules/network"
  }

  variables {
    cidr = "10.42.0.0/16"
  }

  override_resource {
    target          = aws_route_table.private
    override_during = plan
    values          = { id = "rtb-private" }
  }

  assert {
    error_message = "The private subnets must reach S3 through a gateway endpoint."
    condition = (
      aws_vpc_endpoint.s3.service_name == "com.amazonaws.eu-west-1.s3" && aws_vpc_endpoint.s3.vpc_endpoint_type == "Gateway" &&
      aws_vpc_endpoint.s3.route_table_ids == toset(aws_route_table_association.private[*].route_table_id)
    )
  }
}

run "database" {
  command = plan

  module {
    source = "./modules/database"
  }

  variables {
    vpc_id                   = "vpc-a"
    client_security_group_id = "sg-nodes"
    snapshot                 = null
  }

  assert {
    error_message = "The database must be private and encrypted, and leave a snapshot."
    condition     = !aws_db_instance.this.publicly_accessible && aws_db_instance.this.storage_encrypted && !aws_db_instance.this.skip_final_snapshot
  }
}
