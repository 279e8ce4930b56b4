"""One module for each rendering of results."""
