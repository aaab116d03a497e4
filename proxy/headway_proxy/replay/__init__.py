"""Judge recorded runs with the same core as the proxy."""
