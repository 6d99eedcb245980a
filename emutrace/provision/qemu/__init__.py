"""Finding, fetching and building QEMUs that load the plugin."""
