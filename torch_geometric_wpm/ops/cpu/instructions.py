"""The LLVM instructions of each element-wise operation, on scalars or on vectors."""

from collections.abc import Sequence

from ..compiler.graph import Op
from .builder import Builder, format_float

_SQRT_HALF_BITS, _ONE_BITS = 0x3F3504F3, 0x3F800000

# Instructions in sequence. {0}, {1} and {2} are the operands, and {x} is the previous result.
_TEMPLATES = {
    Op.ADD: ['fadd contract {float} {0}, {1}'],
    Op.SUB: ['fsub contract {float} {0}, {1}'],
    Op.MUL: ['fmul contract {float} {0}, {1}'],
    Op.RECIPROCAL: ['fdiv {float} {one}, {0}'],
    Op.LESS: ['fcmp olt {float} {0}, {1}'],
    Op.EQUAL: ['fcmp oeq {float} {0}, {1}'],
    Op.AND: ['and {i1} {0}, {1}'],
    Op.OR: ['or {i1} {0}, {1}'],
    Op.NOT: ['xor {i1} {0}, {true}'],
    Op.WHERE: ['select {i1} {0}, {float} {1}, {float} {2}'],
    Op.SUM: ['fadd contract {float} {0}, {1}'],
    Op.MAX: ['fcmp olt {float} {0}, {1}', 'select {i1} {x}, {float} {1}, {float} {0}'],
    Op.EXPONENT: [
        'bitcast {float} {0} to {i32}',
        'sub {i32} {x}, {sqrt_half_bits}',
        'ashr {i32} {x}, {mantissa_size}',
        'sitofp {i32} {x} to {float}',
    ],
    Op.NORMALIZER: [
        'bitcast {float} {0} to {i32}',
        'sub {i32} {x}, {sqrt_half_bits}',
        'and {i32} {x}, {exponent_mask}',
        'sub {i32} {one_bits}, {x}',
        'bitcast {i32} {x} to {float}',
    ],
    Op.POWER_OF_TWO: [
        'fadd {float} {0}, {biased_shift}',
        'bitcast {float} {x} to {i32}',
        'shl {i32} {x}, {mantissa_size}',
        'bitcast {i32} {x} to {float}',
    ],
}
_CONSTANTS = {
    'one': 1.0,
    'true': True,
    'sqrt_half_bits': _SQRT_HALF_BITS,
    'one_bits': _ONE_BITS,
    'mantissa_size': 23,
    'exponent_mask': -(1 << 23),
    'biased_shift': 2.0**23 + 127,
}


def get_type(element: str, lanes: int | None) -> str:
    return element if lanes is None else f'<{lanes} x {element}>'


def format_constant(value: float, lanes: int | None) -> str:
    element = {bool: 'i1', int: 'i32', float: 'float'}[type(value)]
    text = format_float(value) if element == 'float' else str(value).lower()
    return text if lanes is None else f'splat ({element} {text})'


def emit_operation(builder: Builder, op: Op, operands: Sequence[str], lanes: int | None) -> str:
    types = {element: get_type(element, lanes) for element in ('float', 'i1', 'i32')}
    if op in (Op.SQRT, Op.FLOOR):
        name = f'llvm.{op.name.lower()}.{"" if lanes is None else f"v{lanes}"}f32'
        return builder.call(name, types['float'], (types['float'], operands[0]))
    result = ''
    for template in _TEMPLATES[op]:
        constants = {k: format_constant(v, lanes) for k, v in _CONSTANTS.items() if k in template}
        result = builder.assign(template.format(*operands, x=result, **types, **constants))
    return result


def emit_lane_reduction(builder: Builder, op: Op, vector: str, lanes: int) -> str:
    while lanes > 1:
        vector_type, half = get_type('float', lanes), lanes // 2
        halves = [
            builder.shuffle(vector, 'poison', vector_type, range(i, i + half)) for i in (0, half)
        ]
        vector, lanes = emit_operation(builder, op, halves, half), half
    return builder.assign(f'extractelement <1 x float> {vector}, i32 0')
