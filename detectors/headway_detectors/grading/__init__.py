"""One observation against what its lane has seen: progress, waste or neither."""
