"""Further looks at each image: flipped, larger and in tiles."""

from boxwise.adapters.views.slicers import SahiSlicer, SupervisionSlicer
from boxwise.adapters.views.viewer import Viewer

__all__ = ["SahiSlicer", "SupervisionSlicer", "Viewer"]
