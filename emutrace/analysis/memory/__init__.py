"""Questions about memory: accesses, writers and contents."""
