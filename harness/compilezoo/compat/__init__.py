"""Every private API of torch and transformers that the harness uses, and every difference between their versions."""
