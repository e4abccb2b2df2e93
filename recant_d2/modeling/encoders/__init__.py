"""Image and text encoders, each with its own preprocessing."""
