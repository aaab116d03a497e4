"""What a command needs of its process: streams, signals, the event loop and the state folder."""
