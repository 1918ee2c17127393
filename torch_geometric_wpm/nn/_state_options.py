from typing import Any

import torch


class StateOptionsModule(torch.nn.Module):
    """Refuses a `state_dict` that was saved under options that change the meaning of its tensors,
    but not their shapes. The options are stored in its metadata, so they add no keys."""

    def _get_state_options(self) -> dict[str, Any]:
        """The options to compare, as plain Python values."""
        return {}

    def _save_to_state_dict(self, destination: Any, prefix: str, *args: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *args)
        if hasattr(destination, '_metadata'):
            destination._metadata[prefix[:-1]]['options'] = self._get_state_options()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any
    ) -> None:
        for name, value in self._get_state_options().items():
            if (saved := local_metadata.get('options', {}).get(name, value)) != value:
                raise RuntimeError(
                    f'The state_dict was saved with {name}={saved!r}, but this '
                    f'{type(self).__name__} has {name}={value!r}'
                )
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args)
