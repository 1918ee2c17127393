"""Compiles the forward and backward kernels of every operator without a GPU, and prints the
registers and the stack bytes of each.

python compile_cuda_kernels.py CAPABILITY SIGNATURE [OPERATOR ...]
"""

import re
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import triton
from conftest import _create_example
from triton.backends.compiler import GPUTarget

from torch_geometric_wpm.ops import dispatch
from torch_geometric_wpm.ops.cuda import launch
from torch_geometric_wpm.ops.registration import OPERATORS


def get_resource_usage(compiled):
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm['cubin'])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, '-res-usage', file.name]
        return re.findall(r'REG:\d+|STACK:\d+', subprocess.check_output(command, text=True))


if __name__ == '__main__':
    capability, signature, *names = sys.argv[1:]
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget('cuda', int(capability), 32)
    triton.runtime.driver.set_active(driver)
    for name in names or OPERATORS:
        example = _create_example(name, signature, shared=('weight', 'kappa', 'log_scale'))
        with (
            mock.patch.object(launch.Kernel, 'run', autospec=True) as run,
            mock.patch.object(dispatch, '_find_unsupported_feature', return_value=None),
        ):
            example.to(torch.float32).differentiate('cuda')
        for (kernel, _, arguments), _ in run.call_args_list:
            compiled = kernel.function.warmup(*arguments, grid=(1,), **kernel.options)
            print(name, *get_resource_usage(compiled), flush=True)
