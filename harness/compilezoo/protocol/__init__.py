"""What the runner and its workers both know. Imports no torch."""
