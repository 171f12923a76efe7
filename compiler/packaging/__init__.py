"""Builds and publishes Python packages, wheels and C libraries."""
