"""Further looks at each image: flipped, larger and in tiles."""

from boxwise.adapters.views.viewer import Viewer

__all__ = ["Viewer"]
