# IAM policies and users for the data buckets.

locals {
  aws  = "arn:${data.aws_partition.this.partition}"
  arn  = { for purpose, name in local.buckets : purpose => "${local.aws}:s3:::${name}" }
  glue = "${local.aws}:glue:${var.region}:${local.account}"

  read           = ["s3:ListBucket", "s3:GetBucketLocation", "s3:GetObject"]
  write          = ["s3:PutObject", "s3:AbortMultipartUpload", "s3:ListMultipartUploadParts"]
  whole          = { for purpose, arn in local.arn : purpose => [arn, "${arn}/*"] }
  report_folders = ["tables/*", "reports/*"]

  # The key is usable only through S3, so it grants no access beyond the S3 statements.
  archive_key = [for key in var.archive_kms_key_arn[*] : {
    Resource  = [key]
    Condition = { StringLike = { "kms:ViaService" = ["s3.*.amazonaws.com"] } }
  }]

  pipeline = concat([
    { Action = local.read, Resource = concat(local.whole.archive, local.whole.datasets) },
    { Action = concat(local.read, local.write, ["s3:DeleteObject"]), Resource = local.whole.output },
  ], [for key in local.archive_key : merge(key, { Action = ["kms:Decrypt"] })])

  mlflow = [
    { Action = concat(local.read, local.write, ["s3:DeleteObject"]), Resource = local.whole.models },
  ]

  agronomist = [
    { Action = ["s3:GetObject"], Resource = [for folder in local.report_folders : "${local.arn.output}/${folder}"] },
    {
      Action    = ["s3:ListBucket"]
      Resource  = [local.arn.output]
      Condition = { StringLike = { "s3:prefix" = local.report_folders } }
    },
    { Action = ["s3:GetBucketLocation"], Resource = [local.arn.output] },
    # Athena writes a query's result with the caller's permissions.
    { Action = concat(local.read, local.write), Resource = local.whole.queries },
    {
      Action = [
        "athena:BatchGetQueryExecution", "athena:GetQueryExecution", "athena:GetQueryResults",
        "athena:GetQueryResultsStream", "athena:GetWorkGroup", "athena:ListQueryExecutions",
        "athena:StartQueryExecution", "athena:StopQueryExecution",
      ]
      Resource = ["${local.aws}:athena:${var.region}:${local.account}:workgroup/${module.athena.workgroup}"]
    },
    {
      Action   = ["athena:GetDataCatalog", "athena:GetDatabase", "athena:GetTableMetadata", "athena:ListDatabases", "athena:ListTableMetadata"]
      Resource = ["${local.aws}:athena:${var.region}:${local.account}:datacatalog/AwsDataCatalog"]
    },
    # The console's menus need these, which cannot be limited to a resource.
    { Action = ["athena:ListDataCatalogs", "athena:ListWorkGroups"], Resource = ["*"] },
    {
      Action   = ["glue:GetDatabase", "glue:GetDatabases", "glue:GetPartition", "glue:GetPartitions", "glue:GetTable", "glue:GetTables"]
      Resource = ["${local.glue}:catalog", "${local.glue}:database/${module.athena.database}", "${local.glue}:table/${module.athena.database}/*"]
    },
  ]

  signer = [{ Action = ["s3:GetObject"], Resource = ["${local.arn.output}/reports/*"] }]

  uploaders = { for site in var.sites : "uploader-${site}" => concat([
    { Action = local.write, Resource = ["${local.arn.archive}/${site}/*"] },
    # rclone lists names and sizes to see what it has already sent.
    {
      Action    = ["s3:ListBucket"]
      Resource  = [local.arn.archive]
      Condition = { StringLike = { "s3:prefix" = ["${site}/*"] } }
    },
    # S3 decrypts the parts of an upload to join them.
  ], [for key in local.archive_key : merge(key, { Action = ["kms:GenerateDataKey", "kms:Decrypt"] })]) }
}

resource "aws_iam_policy" "this" {
  for_each = merge(local.uploaders, {
    pipeline   = local.pipeline
    mlflow     = local.mlflow
    agronomist = local.agronomist
    signer     = local.signer
  })

  name = "${var.name}-${each.key}"
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [for statement in each.value : merge(statement, { Effect = "Allow" })]
  })
}

# Their keys are created manually, which keeps them out of the state.
resource "aws_iam_user" "uploader" {
  for_each = local.uploaders

  name          = "${var.name}-${each.key}"
  force_destroy = true
}

resource "aws_iam_user_policy_attachment" "uploader" {
  for_each = local.uploaders

  user       = aws_iam_user.uploader[each.key].name
  policy_arn = aws_iam_policy.this[each.key].arn
}

# A link signed by a role expires with its session. This user's key is created manually.
resource "aws_iam_user" "signer" {
  name          = "${var.name}-signer"
  force_destroy = true
}

resource "aws_iam_user_policy_attachment" "signer" {
  user       = aws_iam_user.signer.name
  policy_arn = aws_iam_policy.this["signer"].arn
}

resource "aws_iam_group" "agronomists" {
  name = "${var.name}-agronomists"
}

resource "aws_iam_group_policy_attachment" "agronomists" {
  group      = aws_iam_group.agronomists.name
  policy_arn = aws_iam_policy.this["agronomist"].arn
}
