variable "name" {
  description = "The instance's name."
  type        = string
}

variable "vpc_id" {
  description = "Its network."
  type        = string
}

variable "subnet_ids" {
  description = "Private subnets in at least two zones."
  type        = list(string)
}

variable "client_security_group_id" {
  description = "The only security group that may connect."
  type        = string
}

variable "snapshot" {
  description = "A snapshot to start from, or null for an empty database."
  type        = string
}
