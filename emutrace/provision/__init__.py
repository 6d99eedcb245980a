"""Finding and fetching what a guest needs: its program, a QEMU and its libraries."""
