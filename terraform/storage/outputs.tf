output "archive" {
  description = "A site file's `archive` is this and /SITE."
  value       = "s3://${local.buckets.archive}"
}

output "output" {
  description = "Every site file's `output`. The expiry and access rules count on it having no folder."
  value       = "s3://${local.buckets.output}"
}

output "datasets" {
  description = "Where to put datasets for retraining."
  value       = "s3://${local.buckets.datasets}"
}

output "uploaders" {
  description = "The IAM users for the farms."
  value       = [for user in aws_iam_user.uploader : user.name]
}

output "agronomists" {
  description = "The IAM group for agronomists, its policy for use in a role, and where they query."
  value = {
    group      = aws_iam_group.agronomists.name
    policy_arn = aws_iam_policy.this["agronomist"].arn
    workgroup  = module.athena.workgroup
    database   = module.athena.database
  }
}
