variable "name" {
  description = "The role's name."
  type        = string
}

variable "service" {
  description = "The AWS service that may assume it, such as ec2 or pods.eks."
  type        = string
}

variable "policy_arns" {
  description = "Its policies."
  type        = list(string)
}
