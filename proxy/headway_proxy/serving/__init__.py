"""`headway serve` as a process: its ports, signals, reloads and workers."""
