"""What a run found, as plain data, and the record that holds it."""
