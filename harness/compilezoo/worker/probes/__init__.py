"""Observes what a fix must not make worse: a model's outputs, its gradients and the work of a decode step."""
