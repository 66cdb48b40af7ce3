"""The network: one Transformer for every family."""
