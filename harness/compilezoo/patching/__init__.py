"""Changes the source of a transformers checkout."""
