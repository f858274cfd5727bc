"""Finding the images that belong together."""

import numpy as np

from boxwise.data.detections import Detections, Truth
from boxwise.data.groups import Groups
from boxwise.pairing.names import path_parts


def find_groups(found: Detections | None, truth: Truth, groups: str = "auto", same_scenes: bool = False) -> Groups:
    """Return the groups of paired images."""
    folders = ["/".join(path_parts(str(key))[:-1]) for key in truth.images.keys]
    distinct, of_image = np.unique(folders, return_inverse=True)
    if groups == "off" or len(distinct) < 2:
        return Groups.singles(len(folders))
    return Groups(of_image, np.ones(len(folders), np.float32), "by folder", same_scenes)
