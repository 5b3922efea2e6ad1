variable "name" {
  description = "The network's name."
  type        = string
}

variable "cidr" {
  description = "Its addresses."
  type        = string
}
