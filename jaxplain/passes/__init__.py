"""What methods ask of a model: activations, gradients and relevance."""
