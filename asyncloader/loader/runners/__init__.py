"""The places where the engine can run."""
