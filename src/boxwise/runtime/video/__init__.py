"""The last stage, for video: it links boxes into tracks, rescores and smooths them, and carries missed objects."""
