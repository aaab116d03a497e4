"""The order of things for each request. It knows no wire format and no store."""
