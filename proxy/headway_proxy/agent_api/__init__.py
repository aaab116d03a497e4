"""The agent's own endpoints, under `/_headway/`."""
