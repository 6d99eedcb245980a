"""The analyses that run inside the engine. Each is one C file and one Python file."""
