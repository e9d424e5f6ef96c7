"""Where tickets come from: our samplers, users' samplers, and streams."""
