variable "name" {
  description = "Starts the name of everything made here."
  type        = string
  default     = "penwatch"

  validation {
    condition     = can(regex("^[a-z](-?[a-z0-9])*$", var.name)) && length(var.name) <= 20
    error_message = "Use up to 20 lower-case letters, digits and single hyphens, starting with a letter."
  }
}

variable "region" {
  description = "The AWS region."
  type        = string
}

variable "sites" {
  description = "Each gets an uploader for its folder of the archive, and is listed for Athena."
  type        = set(string)
  default     = []

  validation {
    condition     = alltrue([for site in var.sites : can(regex("^[A-Za-z][A-Za-z0-9_.-]*$", site))])
    error_message = "Give each site as its site file does: a letter, then letters, digits, hyphens, underscores or dots."
  }
}

variable "existing_archive_bucket" {
  description = "A bucket that already holds the recordings. Its settings are left alone."
  type        = string
  default     = null

  validation {
    condition     = var.existing_archive_bucket == null || can(regex("^[a-z0-9.-]{3,63}$", var.existing_archive_bucket))
    error_message = "Give the bucket's name alone, without s3:// or a folder."
  }
}

variable "archive_kms_key_arn" {
  description = "The KMS key that encrypts the existing archive, if one does."
  type        = string
  default     = null
}

variable "keep_recordings_days" {
  description = "Recordings are deleted this long after their upload. Null keeps them."
  type        = number
  default     = null

  validation {
    condition     = var.keep_recordings_days == null || var.existing_archive_bucket == null
    error_message = "An existing archive is left alone: set the expiry on that bucket yourself."
  }
}

variable "keep_work_days" {
  description = "Shards and plans are deleted after this long, even if no run clears them."
  type        = number
  default     = 14
}

variable "first_day" {
  description = "The earliest day that Athena sees, as YYYY-MM-DD."
  type        = string
  default     = "2024-01-01"

  validation {
    condition     = can(formatdate("YYYY", "${var.first_day}T00:00:00Z"))
    error_message = "Give a date as YYYY-MM-DD."
  }
}
