"""Triton expressions for single PTX instructions, which the interpreter cannot run.

An unrolled pairwise kernel has hundreds of loads and stores. Triton's coalescing pass takes time
quadratic in the kernel's length for each `tl.load` or `tl.store`, and skips inline assembly.
"""

_PREDICATE = '.reg .pred p; setp.ne.b32 p, $2, 0;'


def format_reciprocal(value: str) -> str:
    """One instruction with an error of 1 ulp, where a division takes seven."""
    return _format_assembly('rcp.approx.ftz.f32 $0, $1;', '=r,r', [value])


def format_load(pointer: str, mask: str) -> str:
    """Reads memory that the kernel does not write. It gives 0 where the mask is false."""
    address = f'({pointer}).to(tl.int64)'
    if not mask:
        return _format_assembly('ld.global.nc.b32 $0, [$1];', '=r,l', [address])
    code = f'{{ {_PREDICATE} mov.b32 $0, 0; @p ld.global.nc.b32 $0, [$1]; }}'
    return _format_assembly(code, '=r,l,r', [address, f'({mask}).to(tl.int32)'])


def format_store(pointer: str, value: str, mask: str) -> str:
    code = f'{{ {_PREDICATE} mov.b32 $0, 0; @p st.global.b32 [$1], $3; }}'
    operands = [f'({pointer}).to(tl.int64)', f'({mask}).to(tl.int32)', value]
    return _format_assembly(code, '=r,l,r,r', operands, is_pure=False)


def _format_assembly(code: str, constraints: str, operands: list[str], is_pure: bool = True) -> str:
    arguments = f'{code!r}, {constraints!r}, [{", ".join(operands)}], tl.float32, {is_pure}, 1'
    return f'tl.inline_asm_elementwise({arguments})'
