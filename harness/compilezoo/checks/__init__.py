"""The measurements. They run inside a throwaway process."""
