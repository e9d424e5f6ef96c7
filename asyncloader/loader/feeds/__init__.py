"""What to load: the batches of our samplers, of users' samplers, and of streams."""
