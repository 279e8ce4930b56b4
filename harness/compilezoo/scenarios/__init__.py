"""The ways in which people call generate(). Each scenario is a function of one path."""
