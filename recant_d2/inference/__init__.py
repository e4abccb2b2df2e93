"""Running and exporting a trained model."""
