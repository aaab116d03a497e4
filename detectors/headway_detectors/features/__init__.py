"""A call and its answer as keyed fingerprints and sketches. No content goes further than this."""
