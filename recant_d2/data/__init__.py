"""Datasets: readers, generators, and the loaders that feed a model."""
