output "uri" {
  description = "The address for MLflow, with the password."
  sensitive   = true
  value = format(
    "postgresql://%s:%s@%s/%s?sslmode=require",
    aws_db_instance.this.username, aws_db_instance.this.password,
    aws_db_instance.this.endpoint, aws_db_instance.this.db_name,
  )
}
