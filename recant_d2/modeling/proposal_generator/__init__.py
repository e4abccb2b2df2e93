"""Detectors that propose the localization tokens."""
