"""What gdb needs of us, whatever kind of guest it debugs."""
