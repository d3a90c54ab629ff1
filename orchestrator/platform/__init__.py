"""The shared platform on Kubernetes: Run objects, tenants and replicas."""
