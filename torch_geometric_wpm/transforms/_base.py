"""The base class and argument checks of the transforms."""

import inspect

from torch_geometric.transforms import BaseTransform


class GeometryTransform(BaseTransform):
    """Includes every argument in `repr`, which PyG compares to detect a new `pre_transform`."""

    def __repr__(self) -> str:
        names = inspect.signature(type(self)).parameters
        arguments = ', '.join(f'{name}={getattr(self, name)!r}' for name in names)
        return f'{type(self).__name__}({arguments})'


def check_attr_name(attr_name: str) -> None:
    if not isinstance(attr_name, str):
        raise TypeError(f"'attr_name' must be a string, got {attr_name!r}")
    if not attr_name or attr_name.startswith('_'):
        raise ValueError(f"'attr_name' must not be empty or start with '_', got {attr_name!r}")
    if 'index' in attr_name or 'batch' in attr_name:
        raise ValueError(
            f"'attr_name' must not contain 'index' or 'batch', got {attr_name!r}: "
            'PyG adds offsets to such attributes when it batches graphs'
        )
