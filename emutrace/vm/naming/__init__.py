"""Says whose code each block of a machine is."""
