"""What Headway costs beside its peers. Run it with `python -m benchmarks.speed`."""
