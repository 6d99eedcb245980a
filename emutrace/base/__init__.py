"""What every layer needs: errors, text, output files, limits, the cache and the native library."""
