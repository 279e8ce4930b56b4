"""Runs the calls of a part on each path, and compares them with the reference."""
