variable "name" {
  description = "The cluster's name."
  type        = string
}

variable "kubernetes_version" {
  description = "Its Kubernetes version."
  type        = string
}

variable "subnet_ids" {
  description = "Private subnets in at least two zones."
  type        = list(string)
}

variable "api_allowed_cidrs" {
  description = "The addresses outside the network that may reach the API."
  type        = list(string)
}

variable "admin_arns" {
  description = "IAM roles and users that administer it, besides its creator."
  type        = set(string)
}

variable "nodes" {
  description = "The machines of each node group."
  type = object({
    system = object({ instance_types = list(string), max = number })
    cpu    = object({ instance_types = list(string), max = number })
    gpu    = object({ instance_types = list(string), max = number })
  })
}
