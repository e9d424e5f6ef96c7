"""The DataLoader and its parts."""
