"""Running the engine in other processes, on this machine or on Ray."""
