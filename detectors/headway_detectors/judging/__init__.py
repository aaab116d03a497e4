"""The state machine: commands in, entries out. It changes no run, and reads no clock."""
