"""Datasets that are a table of files."""
