mock_provider "aws" {
  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
}

variables {
  name   = "p"
  region = "eu-west-1"
  sites  = ["north", "south"]
}

run "access_rules" {
  command = plan

  assert {
    error_message = "The pipeline must only read the archive and the datasets."
    condition = alltrue([for bucket in ["p-archive-", "p-datasets-"] : toset(flatten([
      for rule in jsondecode(aws_iam_policy.this["pipeline"].policy).Statement : rule.Action
      if strcontains(join(" ", rule.Resource), bucket)
    ])) == toset(["s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject"])])
  }

  assert {
    error_message = "The pipeline must write and delete in the output alone."
    condition = alltrue([for action in ["s3:PutObject", "s3:DeleteObject"] : toset(flatten([
      for rule in jsondecode(aws_iam_policy.this["pipeline"].policy).Statement : rule.Resource if contains(rule.Action, action)
    ])) == toset(["arn:aws:s3:::p-output-111122223333-eu-west-1", "arn:aws:s3:::p-output-111122223333-eu-west-1/*"])])
  }

  assert {
    error_message = "An uploader must only write to and list its own site's folder."
    condition = jsondecode(aws_iam_policy.this["uploader-north"].policy).Statement == [
      {
        Effect   = "Allow"
        Action   = ["s3:PutObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
        Resource = ["arn:aws:s3:::p-archive-111122223333-eu-west-1/north/*"]
      },
      {
        Effect    = "Allow"
        Action    = ["s3:ListBucket"]
        Resource  = ["arn:aws:s3:::p-archive-111122223333-eu-west-1"]
        Condition = { StringLike = { "s3:prefix" = ["north/*"] } }
      },
    ]
  }

  assert {
    error_message = "Agronomists must read tables, reports and the results of queries alone."
    condition = toset(flatten([
      for rule in jsondecode(aws_iam_policy.this["agronomist"].policy).Statement : rule.Resource if contains(rule.Action, "s3:GetObject")
      ])) == toset([
      "arn:aws:s3:::p-output-111122223333-eu-west-1/tables/*",
      "arn:aws:s3:::p-output-111122223333-eu-west-1/reports/*",
      "arn:aws:s3:::p-queries-111122223333-eu-west-1",
      "arn:aws:s3:::p-queries-111122223333-eu-west-1/*",
    ])
  }

  assert {
    error_message = "Agronomists must change nothing but their own queries."
    condition = alltrue(flatten([
      for rule in jsondecode(aws_iam_policy.this["agronomist"].policy).Statement : [
        for action in rule.Action : can(regex(":(Get|List|BatchGet|StartQueryExecution|StopQueryExecution)", action))
      ] if !alltrue([for resource in rule.Resource : strcontains(resource, ":::p-queries-")])
    ]))
  }

  assert {
    error_message = "The signer of links must read reports alone."
    condition = jsondecode(aws_iam_policy.this["signer"].policy).Statement == [{
      Effect   = "Allow"
      Action   = ["s3:GetObject"]
      Resource = ["arn:aws:s3:::p-output-111122223333-eu-west-1/reports/*"]
    }]
  }

  assert {
    error_message = "MLflow must reach the models alone."
    condition = toset(flatten(jsondecode(aws_iam_policy.this["mlflow"].policy).Statement[*].Resource)) == toset([
      "arn:aws:s3:::p-models-111122223333-eu-west-1", "arn:aws:s3:::p-models-111122223333-eu-west-1/*",
    ])
  }

  assert {
    error_message = "No action may have a wildcard, and only Athena's menus may apply to everything."
    condition = alltrue(flatten([for policy in aws_iam_policy.this : [
      for rule in jsondecode(policy.policy).Statement : [
        for action in rule.Action : !strcontains(action, "*") && (startswith(action, "athena:List") || !contains(rule.Resource, "*"))
      ]
    ]]))
  }
}

run "existing_archive" {
  command = plan

  variables {
    existing_archive_bucket = "nvr"
    archive_kms_key_arn     = "arn:aws:kms:eu-west-1:111122223333:key/k"
  }

  assert {
    error_message = "An existing archive must be used, and no other made."
    condition     = output.archive == "s3://nvr" && !contains(keys(module.bucket), "archive")
  }

  assert {
    error_message = "The pipeline must only read an existing archive, and decrypt with its key."
    condition = toset(flatten([
      for rule in jsondecode(aws_iam_policy.this["pipeline"].policy).Statement : rule.Action
      if contains(rule.Resource, "arn:aws:s3:::nvr/*") || contains(rule.Resource, var.archive_kms_key_arn)
    ])) == toset(["s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject", "kms:Decrypt"])
  }
}

run "an_existing_archive_gets_no_expiry" {
  command = plan

  variables {
    existing_archive_bucket = "nvr"
    keep_recordings_days    = 30
  }

  expect_failures = [var.keep_recordings_days]
}

run "without_a_list_of_sites_athena_takes_any" {
  command = plan

  module {
    source = "../modules/athena"
  }

  variables {
    sites       = []
    tables_url  = "s3://output/tables"
    results_url = "s3://queries/"
    first_day   = "2024-01-01"
  }

  assert {
    error_message = "A list without values would make every query fail."
    condition     = aws_glue_catalog_table.this["events"].parameters["projection.site.type"] == "injected"
  }
}
