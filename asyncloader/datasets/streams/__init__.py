"""Datasets that are read from start to end, and their operators."""
