"""Files, archives, threads, progress and messages."""
