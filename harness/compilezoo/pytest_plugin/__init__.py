"""The suite's options, summary and record under pytest."""
