"""Finding functions by name, and giving a recording names that it lacks."""
