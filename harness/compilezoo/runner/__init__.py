"""Plans cases, isolates them, retries them and judges them against the registry."""
