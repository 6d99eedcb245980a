"""Says why a trial failed: its schedule is shrunk, and then held against one that passes."""
