"""Starting QEMU, and draining the rings that its plugin fills."""
