"""Prometheus metrics, which the workers keep in shared memory."""
