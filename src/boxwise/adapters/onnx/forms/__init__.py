"""Telling an export's layout from its names, shapes and values. A layout that is in doubt is refused."""
