"""How every benchmark runs its backends, times and profiles them, and reports the figures."""
