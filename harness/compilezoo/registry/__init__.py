"""What is expected of each architecture. Imports no torch."""
