"""Plans cases, has workers measure them, retries, judges and reuses. Imports no torch."""
