"""Everything with I/O: front ends, the engine, protocols, stores and commands."""
