"""Where runs are kept. Both stores keep one contract, and hold no policy."""
