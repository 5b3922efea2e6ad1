output "name" {
  description = "The bucket's name, once it exists."
  value       = aws_s3_bucket.this.bucket
}
