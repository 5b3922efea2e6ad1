# MLflow's PostgreSQL. Destroying it leaves a snapshot, since it stores the champion alias.

resource "aws_db_subnet_group" "this" {
  name       = var.name
  subnet_ids = var.subnet_ids
}

resource "aws_security_group" "this" {
  name   = var.name
  vpc_id = var.vpc_id
}

resource "aws_vpc_security_group_ingress_rule" "clients" {
  security_group_id            = aws_security_group.this.id
  referenced_security_group_id = var.client_security_group_id
  ip_protocol                  = "tcp"
  from_port                    = 5432
  to_port                      = 5432
}

# A password that RDS manages would rotate and invalidate the copy in Kubernetes.
data "aws_secretsmanager_random_password" "this" {
  password_length     = 40
  exclude_punctuation = true
}

resource "aws_db_instance" "this" {
  identifier     = var.name
  engine         = "postgres"
  engine_version = "17"
  instance_class = "db.t4g.small"
  db_name        = "mlflow"
  username       = "mlflow"
  password       = data.aws_secretsmanager_random_password.this.random_password

  storage_type          = "gp3"
  allocated_storage     = 20
  max_allocated_storage = 100
  storage_encrypted     = true

  db_subnet_group_name   = aws_db_subnet_group.this.name
  vpc_security_group_ids = [aws_security_group.this.id]
  publicly_accessible    = false

  backup_retention_period   = 7
  snapshot_identifier       = var.snapshot
  skip_final_snapshot       = false
  final_snapshot_identifier = "${var.name}-${formatdate("YYYYMMDD-hhmmss", timestamp())}"

  # These apply only at creation: the first two differ in every plan.
  lifecycle {
    ignore_changes = [password, final_snapshot_identifier, snapshot_identifier]
  }
}
