"""From a user's texts to their explanations."""
