"""HTTP requests: connections, retries, hedging, and how many are in flight."""
