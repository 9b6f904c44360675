"""Models as a server runs them, at small batch sizes."""
