output "vpc_id" {
  description = "The VPC."
  value       = aws_vpc.this.id
}

output "subnet_ids" {
  description = "The private subnets, once they have their routes."
  value       = aws_route_table_association.private[*].subnet_id
}
