"""The space of a layer that is given a signature."""

from ..geometry import ProductSpace, SpaceLike

# A layer then starts close to its Euclidean counterpart. Larger values help link prediction, but
# bound the output: at 0.1, regression on unnormalised sums has at least twice the error.
INITIAL_CURVATURE = 0.01


def as_layer_space(space: SpaceLike) -> ProductSpace:
    """Keeps a space, and turns a signature into one that is almost flat."""
    if isinstance(space, ProductSpace):
        return space
    space = ProductSpace(space)
    space.initial_curvature *= INITIAL_CURVATURE
    return space
