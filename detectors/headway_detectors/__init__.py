"""The judge: it decides whether a run is making headway. It does no I/O and never reads a clock."""
