"""How results are shown. Nothing here parses an option or does any work."""
