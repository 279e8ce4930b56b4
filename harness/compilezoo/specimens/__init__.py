"""Tiny models and their inputs."""
