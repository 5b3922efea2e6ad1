variable "name" {
  description = "Names the workgroup and, with underscores for hyphens, the database."
  type        = string
}

variable "tables_url" {
  description = "The s3:// address of the tables/ folder."
  type        = string
}

variable "results_url" {
  description = "The s3:// address where Athena writes the results of queries."
  type        = string
}

variable "sites" {
  description = "The sites that queries see. If empty, any site, but each query must name it."
  type        = set(string)
}

variable "first_day" {
  description = "The earliest day that queries see."
  type        = string
}
