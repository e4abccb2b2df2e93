"""Metrics as pure functions, and the Detectron2 evaluator that calls them."""
