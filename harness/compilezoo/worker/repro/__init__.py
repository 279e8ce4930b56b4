"""Scripts that show a failure with torch and transformers alone."""
