"""Where runs are kept. Every store keeps the contract in `base`, and holds no policy."""
