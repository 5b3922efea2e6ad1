variable "name" {
  description = "The bucket's name."
  type        = string
}

variable "expiry" {
  description = "Objects under the prefix are deleted after so many days. Null keeps everything."
  type        = object({ prefix = string, days = number })
  default     = null
}
