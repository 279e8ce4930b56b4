"""Plants faults in the static path, to prove that the check can fail. Runs inside a throwaway process."""
