"""What to ask of a model. A scenario is a function that yields named parts."""
