"""The run record and its renderings. Imports no torch."""
