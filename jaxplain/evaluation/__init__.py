"""Running methods against metrics over a corpus."""
