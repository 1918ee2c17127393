import json

import pytest

from torch_geometric_wpm.utils.optional import import_extra


def test_a_missing_module_names_its_extra():
    assert import_extra('json', 'plot') is json
    with pytest.raises(ModuleNotFoundError, match=r"'missing_module'.*pip install '\.\[plot\]'"):
        import_extra('missing_module.submodule', 'plot')
