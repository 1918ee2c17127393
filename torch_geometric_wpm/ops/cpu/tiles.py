"""Generates the functions that copy rows of an array into the lanes of a tile, and back.

A tile is `[blocks, width, lanes]`. The copy transposes 8 rows by up to 16 columns at a time.
"""

from .builder import Builder

_ROW_COUNT, _MAX_COLUMN_COUNT = 8, 16


def generate_tile_function(
    name: str, mode: str, width: int, lanes: int, is_gathered: bool
) -> tuple[str, set[str]]:
    """Returns a function of `(array, stride, index, start, stop, tile)`, and its declarations.
    `mode` is 'read', 'write' or 'add'. Reading fills the last block with copies of the last row."""
    b = Builder()
    discarded = b.assign(f'alloca float, i64 {width}')
    last = b.assign('sub i64 %stop, 1')
    count = b.assign('sub i64 %stop, %start')
    if mode == 'read':
        count = b.assign(f'and i64 {b.assign(f"add i64 {count}, {lanes - 1}")}, {-lanes}')
    with b.loop(0, count, _ROW_COUNT) as rows:
        pointers = []
        for lane in range(_ROW_COUNT):
            position = b.add_products(('%start', 1), (rows.counter, 1), (lane, 1))
            row = b.minimum(position, last)
            row = b.load_integer('%index', row) if is_gathered else row
            pointer = b.offset_pointer('%array', b.add_products((row, '%stride')))
            if mode != 'read':
                is_valid = b.assign(f'icmp sle i64 {position}, {last}')
                pointer = b.assign(f'select i1 {is_valid}, ptr {pointer}, ptr {discarded}')
            pointers.append(pointer)
        first_lane = b.assign(f'and i64 {rows.counter}, {lanes - 1}')
        tile = b.offset_pointer(
            '%tile', b.add_products((rows.counter, width), (first_lane, 1 - width))
        )
        remainder = width % _MAX_COLUMN_COUNT
        with b.loop(0, width - remainder, _MAX_COLUMN_COUNT) as columns:
            _copy_block(b, mode, pointers, tile, columns.counter, _MAX_COLUMN_COUNT, lanes)
        if remainder:
            _copy_block(b, mode, pointers, tile, str(width - remainder), remainder, lanes)
    parameters = 'ptr %array, i64 %stride, ptr %index, i64 %start, i64 %stop, ptr noalias %tile'
    return b.render(f'internal void @{name}({parameters}) noinline', 'ret void'), b.declarations


def _copy_block(
    b: Builder, mode: str, rows: list[str], tile: str, first: str, count: int, lanes: int
) -> None:
    size = max(_ROW_COUNT, 1 << (count - 1).bit_length())
    row_type, column_type, padded_type = (f'<{n} x float>' for n in (count, _ROW_COUNT, size))
    rows = [b.offset_pointer(row, first) for row in rows]
    columns = [
        b.offset_pointer(tile, b.add_products((first, lanes), (i, lanes))) for i in range(count)
    ]
    half, columns_per_vector = _ROW_COUNT // 2, size // _ROW_COUNT
    # Three perfect shuffles move the three bits of the row number from the top to the bottom.
    if mode == 'read':
        loaded = [b.assign(f'load {row_type}, ptr {row}, align 4') for row in rows]
        vectors = [
            b.shuffle(v, 'poison', row_type, [min(i, count) for i in range(size)]) for v in loaded
        ]
        orders = [[at + i // 2 + i % 2 * size for i in range(size)] for at in (0, size // 2)]
        for _ in range(3):
            vectors = [
                b.shuffle(vectors[i], vectors[i + half], padded_type, order)
                for i in range(half)
                for order in orders
            ]
        for i, pointer in enumerate(columns):
            number, part = divmod(i, columns_per_vector)
            order = range(part * _ROW_COUNT, (part + 1) * _ROW_COUNT)
            column = b.shuffle(vectors[number], 'poison', padded_type, order)
            b.emit(f'store {column_type} {column}, ptr {pointer}, align 4')
        return
    loaded = [b.assign(f'load {column_type}, ptr {pointer}, align 4') for pointer in columns]
    loaded += ['poison'] * (size + 1 - count)
    vectors = [
        b.shuffle(loaded[i], loaded[i + 1], column_type, range(size))
        for i in range(0, size, columns_per_vector)
    ]
    for _ in range(3):
        vectors = [
            b.shuffle(vectors[2 * i], vectors[2 * i + 1], padded_type, range(parity, 2 * size, 2))
            for parity in (0, 1)
            for i in range(half)
        ]
    for vector, pointer in zip(vectors, rows, strict=True):
        row = b.shuffle(vector, 'poison', padded_type, range(count))
        if mode == 'add':
            previous = b.assign(f'load {row_type}, ptr {pointer}, align 4')
            row = b.assign(f'fadd {row_type} {previous}, {row}')
        b.emit(f'store {row_type} {row}, ptr {pointer}, align 4')
