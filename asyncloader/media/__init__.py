"""Bytes to arrays: images and video."""
