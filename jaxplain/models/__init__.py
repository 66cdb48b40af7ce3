"""One Transformer, its heads, and checkpoints."""
