# Persistent resources. Their state is separate, so that destroying the cluster cannot affect them.

provider "aws" {
  region = var.region

  default_tags {
    tags = { project = var.name }
  }
}

data "aws_caller_identity" "this" {}

data "aws_partition" "this" {}

locals {
  account = data.aws_caller_identity.this.account_id
  expiry = {
    archive  = var.keep_recordings_days == null ? null : { prefix = "", days = var.keep_recordings_days }
    output   = { prefix = "work/", days = var.keep_work_days }
    datasets = null
    models   = null
    queries  = { prefix = "", days = 7 }
  }
  buckets = merge(
    { archive = var.existing_archive_bucket },
    { for purpose, bucket in module.bucket : purpose => bucket.name },
  )
}

module "bucket" {
  source = "../modules/bucket"
  for_each = {
    for purpose, expiry in local.expiry : purpose => expiry
    if purpose != "archive" || var.existing_archive_bucket == null
  }

  name   = "${var.name}-${each.key}-${local.account}-${var.region}"
  expiry = each.value
}

module "athena" {
  source = "../modules/athena"

  name        = var.name
  tables_url  = "s3://${local.buckets.output}/tables"
  results_url = "s3://${local.buckets.queries}/"
  sites       = var.sites
  first_day   = var.first_day
}

# The cluster's configuration reads this, whichever state backend either uses.
resource "aws_ssm_parameter" "for_cluster" {
  name = "/${var.name}/storage"
  type = "String"
  insecure_value = jsonencode({
    mlflow_artifacts = "s3://${local.buckets.models}/mlflow"
    policy_arns      = { for who in ["pipeline", "mlflow"] : who => aws_iam_policy.this[who].arn }
  })
}
