"""All that is stored of a run. Its structs gain fields only at the end, with defaults."""
