output "arn" {
  description = "The role, once it has its policies."
  value       = aws_iam_role.this.arn
  depends_on  = [aws_iam_role_policy_attachment.this]
}

output "policy_arns" {
  description = "The policies that it has."
  value       = aws_iam_role_policy_attachment.this[*].policy_arn
}
