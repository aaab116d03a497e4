"""Front ends move bytes between a client, the engine and an upstream. They judge nothing."""
