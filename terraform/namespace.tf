# Prerequisites of k8s/overlays/eks.

locals {
  namespace = "penwatch"
}

resource "kubernetes_namespace_v1" "penwatch" {
  metadata {
    name   = local.namespace
    labels = { for mode in ["enforce", "audit", "warn"] : "pod-security.kubernetes.io/${mode}" => "restricted" }
  }

  # The overlay adds its own labels.
  lifecycle {
    ignore_changes = [metadata[0].labels]
  }

  # A RayJob's finalizer would block the namespace's deletion if the operator were deleted first.
  depends_on = [helm_release.kuberay]
}

resource "kubernetes_secret_v1" "mlflow_database" {
  metadata {
    name      = "mlflow-database"
    namespace = kubernetes_namespace_v1.penwatch.metadata[0].name
  }

  data = { uri = module.database.uri }
}

data "aws_secretsmanager_random_password" "review_token" {
  password_length     = 40
  exclude_punctuation = true
}

resource "kubernetes_secret_v1" "review" {
  metadata {
    name      = "penwatch-review"
    namespace = kubernetes_namespace_v1.penwatch.metadata[0].name
  }

  data = { token = data.aws_secretsmanager_random_password.review_token.random_password }

  # Each plan generates a new value, which would invalidate all sessions.
  lifecycle {
    ignore_changes = [data]
  }
}
