"""Scripted agents and tools, run through the real proxy."""
