"""How a sample is loaded: the one engine, wherever a runner puts it."""
