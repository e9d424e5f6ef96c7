"""Other libraries' ways to do the jobs of several rows."""
