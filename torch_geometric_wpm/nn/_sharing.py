import torch

from ..geometry import ProductSpace


def share_space[Module: torch.nn.Module](model: Module) -> Module:
    r"""Makes all layers of :obj:`model` whose spaces have equal signatures and norms use the first
    of those spaces, and so train one set of curvatures. Returns :obj:`model`.

    :func:`~torch_geometric.nn.to_hetero` copies each layer, with its space, for each edge type.
    Call this on its result, before you create the optimiser:

    .. code-block:: python

        model = wpm.nn.share_space(to_hetero(model, data.metadata()))

    Args:
        model (torch.nn.Module): The model, which is changed in place.
    """
    spaces: dict[tuple[str, float], ProductSpace] = {}
    for module in list(model.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, ProductSpace):
                setattr(module, name, spaces.setdefault((str(child.signature), child.p), child))
    return model
