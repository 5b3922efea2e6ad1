output "database" {
  description = "The Glue database that holds the tables."
  value       = aws_glue_catalog_database.this.name
}

output "workgroup" {
  description = "The workgroup to query in."
  value       = aws_athena_workgroup.this.name
}
