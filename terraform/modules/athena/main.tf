# Partition projection derives each location from a template, so partitions need no registration.

locals {
  site_projection = length(var.sites) == 0 ? tomap({ "projection.site.type" = "injected" }) : tomap({
    "projection.site.type"   = "enum"
    "projection.site.values" = join(",", var.sites)
  })
}

resource "aws_glue_catalog_database" "this" {
  name = replace(var.name, "-", "_")
}

resource "aws_glue_catalog_table" "this" {
  for_each = jsondecode(file("${path.module}/tables.json"))

  database_name = aws_glue_catalog_database.this.name
  name          = each.key
  description   = each.value.description
  table_type    = "EXTERNAL_TABLE"

  parameters = merge(local.site_projection, {
    "EXTERNAL"               = "TRUE"
    "classification"         = "parquet"
    "projection.enabled"     = "true"
    "projection.date.type"   = "date"
    "projection.date.format" = "yyyy-MM-dd"
    # NOW is in UTC, and a site east of UTC may be one date ahead.
    "projection.date.range"     = "${var.first_day},NOW+1DAYS"
    "storage.location.template" = "${var.tables_url}/${each.key}/site=$${site}/date=$${date}/"
  })

  partition_keys {
    name = "site"
    type = "string"
  }

  # Athena's DDL reserves this name. Glue's API accepts it unquoted.
  partition_keys {
    name = "date"
    type = "date"
  }

  storage_descriptor {
    location      = "${var.tables_url}/${each.key}/"
    input_format  = "org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat"
    output_format = "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat"

    ser_de_info {
      serialization_library = "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe"
    }

    dynamic "columns" {
      for_each = each.value.columns

      content {
        name    = columns.value.name
        type    = columns.value.type
        comment = columns.value.comment
      }
    }
  }
}

resource "aws_athena_workgroup" "this" {
  name          = var.name
  force_destroy = true

  configuration {
    enforce_workgroup_configuration = true

    result_configuration {
      output_location = var.results_url

      encryption_configuration {
        encryption_option = "SSE_S3"
      }
    }
  }
}
