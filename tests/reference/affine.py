"""Affine distortion of one image, by SciPy."""

import numpy as np
from scipy import ndimage


def distort(image, degrees, slant, zoom, shift, fill):
    """Scale, shear, rotate and shift a (height, width) image about its centre, in that order."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    shear = [[1, 0], [np.tan(np.radians(slant)), 1]]
    centre = (np.array(image.shape) - 1) / 2
    forward = np.eye(3)
    forward[:2, :2] = zoom * np.array([[cos, -sin], [sin, cos]]) @ shear
    forward[:2, 2] = centre + shift - forward[:2, :2] @ centre
    border = {"mode": "nearest"} if fill == "edge" else {"mode": "grid-constant", "cval": fill}
    inverse = np.linalg.inv(forward)
    return ndimage.affine_transform(image, inverse[:2, :2], inverse[:2, 2], order=1, **border)
