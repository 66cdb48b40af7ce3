"""What a model's logits mean: one file a task."""
