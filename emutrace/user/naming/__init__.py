"""Says whose code each block of a process is."""
