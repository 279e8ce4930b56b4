"""What `check` may be pointed at besides the registry's architectures. Imports no torch."""
