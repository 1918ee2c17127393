from typing import Any

import torch
from torch import Tensor

from ...utils.modes import for_cache, has_values, records_gradients
from ...utils.validation import check_ids, check_integer, to_plain_edge_index
from ._gate_schedule import can_branch_on_state
from ._sparse_graphs import SparseGraphs
from ._weighting import Weighting, WeightingSwitch
from .diff_pool_gate import DiffPoolGate

# The nodes and edges that the gate may process per training step, and the longest period.
_GATE_SIZE_PER_STEP, _MAX_PERIOD = 2_000, 200
# A step of Adam changes the gate's weights far more than free ones, and would remove a factor
# before its points have spread. So a gate with a shorter period than this is damped.
_UNDAMPED_PERIOD = 20
_GRAPH_BUFFERS = '_source', '_degree', '_offsets', '_target', '_edge_weight'


class FactorWeights(WeightingSwitch):
    r"""The :obj:`weighting` switch of a model on one fixed graph. Calling it returns the weights,
    :obj:`[num_factors]`, and a loss to add to yours, which is 0 unless the gate has just run.

    On a large graph the gate is slower than a training step, so in training it runs on every
    :obj:`refresh_every`-th step. A step is all calls up to a backward pass. The steps between
    return its last weights, and their gradient is accumulated and reaches the gate when it next
    runs. In between, its parameters have no gradient, so :func:`torch.autograd.grad` needs
    :obj:`allow_unused=True`, and their second derivatives need :obj:`refresh_every=1`. In a graph
    that is captured or traced as a whole, it runs on every call. In evaluation it runs once. The
    :obj:`state_dict` contains the weights, so a loaded model evaluates without its graph.

    Args:
        num_factors (int): The number of weights.
        weighting (str, optional): :obj:`'gate'` for a :class:`DiffPoolGate` on the graph given to
            :meth:`set_graph`, :obj:`'free'` for a learned softmax, or :obj:`'uniform'`.
            (default: :obj:`'gate'`)
        refresh_every (int, optional): The steps from one run of the gate to the next.
            (default: one for each 2,000 nodes and edges, and at most 200)
    """

    saved: Tensor
    _saved_state: tuple[object, Tensor] | None
    _x: Tensor | None
    _source: Tensor

    def __init__(
        self, num_factors: int, weighting: Weighting = 'gate', refresh_every: int | None = None
    ) -> None:
        super().__init__(num_factors, weighting, lambda: DiffPoolGate(0, num_factors))
        if refresh_every is not None:
            check_integer('refresh_every', refresh_every, 1)
        self.refresh_every = refresh_every
        if weighting == 'gate':
            self.register_buffer('saved', torch.empty(num_factors))
            for name in '_x', *_GRAPH_BUFFERS:
                self.register_buffer(name, None, persistent=False)
            self.register_state_dict_pre_hook(_update_before_saving)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        r"""Resets all learnable parameters."""
        super().reset_parameters()
        if self.weighting == 'gate':
            self._clear_cache()

    def set_graph(self, edge_index: Tensor, num_nodes: int | None = None) -> None:
        r"""Sets the gate's graph, which should contain only training edges. The other weightings
        ignore it."""
        if num_nodes is not None:
            check_ids('edge_index', edge_index, num_nodes)
        if self.weighting == 'gate':
            # The CPU drops duplicates, so the period does not depend on the device.
            index = to_plain_edge_index(edge_index)
            index = index.cpu() if has_values(index) else index
            x, graphs = self.gate.prepare(None, index, num_nodes=num_nodes)
            self._x = for_cache(x.to(self.saved))
            graphs = graphs.map_tensors(lambda tensor: for_cache(tensor.to(self.saved.device)))
            for name in _GRAPH_BUFFERS:
                setattr(self, name, getattr(graphs, name[1:]))
            self._clear_cache()

    def forward(self) -> tuple[Tensor, Tensor]:
        r"""Returns the weights and the gate's loss."""
        if self.weighting != 'gate':
            return self._compute_ungated_weights()
        is_stateful = can_branch_on_state(self.saved)
        if self.training and records_gradients():
            if is_stateful:
                return self._schedule.get_weights(self._run_gate, self.gate, self._get_period())
            return self._run_gate()
        if not is_stateful and self._x is not None:
            return self._run_gate()[0].detach(), self.saved.new_zeros(())
        if is_stateful and (self._x is not None or not self.saved.any()):
            self._update_saved_weights()
        return self.saved.clone(), self.saved.new_zeros(())

    def _get_graph(self) -> tuple[Tensor, SparseGraphs]:
        if self._x is None:
            raise RuntimeError(
                "weighting='gate' needs the graph: call set_graph(edge_index) on the model first, "
                "or choose weighting='free'"
            )
        return self._x, SparseGraphs(*(getattr(self, name) for name in _GRAPH_BUFFERS))

    def _run_gate(self) -> tuple[Tensor, Tensor]:
        weight, link, entropy = self.gate.weigh(*self._get_graph())
        weight = weight[0]
        if (exponent := self._get_period() / _UNDAMPED_PERIOD) < 1:
            weight = (weight.clamp_min(1e-30).log() * exponent).softmax(0)
        return weight, link + entropy

    def _get_period(self) -> int:
        if self._x is None:
            return 1  # `_run_gate` raises.
        size = self._x.size(0) + 1 + self._source.size(0) // 2
        return self.refresh_every or min(1 + size // _GATE_SIZE_PER_STEP, _MAX_PERIOD)

    def _get_state_options(self) -> dict[str, Any]:
        if self.weighting != 'gate':
            return {}
        # The damping makes the weights depend on the period.
        if (period := self.refresh_every) and period >= _UNDAMPED_PERIOD:
            return {'refresh_every': f'{_UNDAMPED_PERIOD} or more'}
        return {'refresh_every': period and int(period)}

    @torch.compiler.disable
    @torch.no_grad()
    def _update_saved_weights(self) -> None:
        """Reruns the gate if its state has changed. Values are compared, since fused optimisers
        and writes through `.data` do not increment version counters."""
        state = torch.nn.utils.parameters_to_vector([*self.gate.parameters(), self.saved])
        key, previous = (state.device, self.refresh_every), self._saved_state
        if previous is None or previous[0] != key or not previous[1].equal(state):
            self.saved.copy_(self._run_gate()[0])
            self._saved_state = key, torch.cat([state[: -self.num_factors], self.saved])

    def _clear_cache(self) -> None:
        self.saved.zero_()
        self._saved_state = None
        self._schedule.reset()


def _update_before_saving(module: Any, *_: Any) -> None:
    if module._x is not None and has_values(module.saved):
        module._update_saved_weights()
