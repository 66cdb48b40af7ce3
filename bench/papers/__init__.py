"""The five papers' experiments, one script each, on the public API."""
