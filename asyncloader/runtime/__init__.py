"""What every layer shares: threads, the background loop, memory and the current sample."""
