variable "name" {
  description = "The same as in storage/."
  type        = string
  default     = "penwatch"
}

variable "region" {
  description = "The same as in storage/."
  type        = string
}

variable "api_allowed_cidrs" {
  description = "The addresses that may reach the Kubernetes API. Terraform's own must be among them."
  type        = list(string)

  validation {
    # EKS treats an empty list as 0.0.0.0/0.
    condition = length(var.api_allowed_cidrs) > 0 && alltrue([
      for cidr in var.api_allowed_cidrs : can(cidrhost(cidr, 0)) && try(tonumber(split("/", cidr)[1]) >= 8, false)
    ])
    error_message = "Give at least one range, such as 203.0.113.7/32, and none wider than /8."
  }
}

variable "admin_arns" {
  description = "IAM roles and users that administer the cluster, besides the one that creates it."
  type        = set(string)
  default     = []
}

variable "kubernetes_version" {
  description = "The version of EKS and of the cluster autoscaler."
  type        = string
  default     = "1.35"
}

variable "vpc_cidr" {
  description = "The network's addresses."
  type        = string
  default     = "10.42.0.0/16"
}

variable "system_nodes" {
  description = "The on-demand group, of two nodes or more: operators, MLflow, steps and Ray's heads."
  type        = object({ instance_types = optional(list(string), ["m6i.xlarge"]), max = optional(number, 6) })
  default     = {}
}

variable "cpu_nodes" {
  description = "The spot CPU group. Its types must have equal cores and memory: the autoscaler plans with one."
  type = object({
    instance_types = optional(list(string), ["m6i.2xlarge", "m6a.2xlarge", "m7i.2xlarge", "m5.2xlarge"])
    max            = optional(number, 20)
  })
  default = {}
}

variable "gpu_nodes" {
  description = "The spot GPU group. Its types must have equal cores, memory and numbers of GPUs."
  type = object({
    instance_types = optional(list(string), ["g4dn.2xlarge", "g5.2xlarge"])
    max            = optional(number, 4)
  })
  default = {}
}

variable "image_tag" {
  description = "The tag of the CPU image. Null means the version in pyproject.toml."
  type        = string
  default     = null
}

variable "mlflow_snapshot" {
  description = "The snapshot that an earlier destroy left, to bring its model registry back."
  type        = string
  default     = null
}
