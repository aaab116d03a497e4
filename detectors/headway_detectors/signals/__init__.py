"""The detectors, one a file. Each reads the window and gives a signal with its evidence; none keeps state."""
