"""Writes the text of an LLVM function."""

import contextlib
import dataclasses
import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import Any


@dataclasses.dataclass(eq=False)
class Scope:
    """A loop body. Lines may be added until the function is rendered, so a line that is added
    while an inner loop is open comes before that loop."""

    lines: list[str] = dataclasses.field(default_factory=list)
    counter: str = '0'
    axis: str | None = None
    group: Any = None
    position: str = '0'  # Along the axis. For a block of lanes, that of the first.
    mask: str | None = None  # The lanes that are in range.
    values: dict[Any, str] = dataclasses.field(default_factory=dict)


class Builder:
    def __init__(self) -> None:
        self.scopes = [Scope()]
        self.declarations: set[str] = set()
        self._numbers = itertools.count()
        self._bodies: dict[str, list[str]] = {}

    def new_name(self) -> str:
        return f'%v{next(self._numbers)}'

    def emit(self, line: str) -> None:
        self.scopes[-1].lines.append(line)

    def assign(self, instruction: str) -> str:
        name = self.new_name()
        self.emit(f'{name} = {instruction}')
        return name

    def assign_at_entry(self, instruction: str) -> str:
        name = self.new_name()
        self.scopes[0].lines.insert(0, f'{name} = {instruction}')
        return name

    def call(self, function: str, result: str, *arguments: tuple[str, str]) -> str:
        """Calls an intrinsic with pairs of a type and a value."""
        self.declarations.add(f'declare {result} @{function}({", ".join(t for t, _ in arguments)})')
        instruction = f'call {result} @{function}({", ".join(map(" ".join, arguments))})'
        if result == 'void':
            self.emit(instruction)
            return ''
        return self.assign(instruction)

    def add_products(self, *terms: tuple[str | int, str | int]) -> str:
        """A sum of products of 64-bit integers."""
        total = '0'
        for a, b in terms:
            total = self.assign(f'add i64 {total}, {self.assign(f"mul i64 {a}, {b}")}')
        return total

    def minimum(self, a: str | int, b: str | int) -> str:
        return self.call('llvm.smin.i64', 'i64', ('i64', str(a)), ('i64', str(b)))

    def offset_pointer(self, pointer: str, offset: str | int, element: str = 'float') -> str:
        return self.assign(f'getelementptr {element}, ptr {pointer}, i64 {offset}')

    def load_integer(self, pointer: str, offset: str | int) -> str:
        return self.assign(f'load i64, ptr {self.offset_pointer(pointer, offset, "i64")}')

    def prefetch(self, pointer: str, float_count: int) -> None:
        options = ('i32', '0'), ('i32', '3'), ('i32', '1')  # Data to read, in all cache levels.
        for offset in range(0, float_count, 16):
            self.call(
                'llvm.prefetch.p0', 'void', ('ptr', self.offset_pointer(pointer, offset)), *options
            )

    def shuffle(self, a: str, b: str, vector_type: str, order: Iterable[int]) -> str:
        mask = [f'i32 {index}' for index in order]
        vectors = f'{vector_type} {a}, {vector_type} {b}'
        return self.assign(f'shufflevector {vectors}, <{len(mask)} x i32> <{", ".join(mask)}>')

    def splat(self, value: str, element: str, width: int) -> str:
        vector_type = f'<{width} x {element}>'
        first = self.assign(f'insertelement {vector_type} poison, {element} {value}, i32 0')
        return self.shuffle(first, 'poison', vector_type, [0] * width)

    @contextlib.contextmanager
    def loop(self, start: str | int, stop: str | int, step: int = 1) -> Iterator[Scope]:
        scope = Scope(counter=self.new_name())
        with self.enter([*self.scopes, scope]):
            yield scope
        i, label = scope.counter, scope.counter[1:]
        self._bodies[label] = scope.lines
        self.scopes[-1].lines += [
            f'br label {i}.entry', f'{label}.entry:', f'br label {i}.head', f'{label}.head:',
            f'{i} = phi i64 [{start}, {i}.entry], [{i}.next, {i}.latch]',
            f'{i}.test = icmp slt i64 {i}, {stop}',
            f'br i1 {i}.test, label {i}.body, label {i}.exit', f'{label}.body:', label,
            f'br label {i}.latch', f'{label}.latch:', f'{i}.next = add nsw i64 {i}, {step}',
            f'br label {i}.head', f'{label}.exit:',
        ]  # fmt: skip

    @contextlib.contextmanager
    def enter(self, scopes: list[Scope]) -> Iterator[None]:
        """Directs new lines to the end of the last of `scopes`."""
        previous, self.scopes = self.scopes, scopes
        yield
        self.scopes = previous

    def render(self, header: str, terminator: str) -> str:
        def expand(lines: list[str]) -> Iterator[str]:
            for line in lines:
                yield from expand(self._bodies[line]) if line in self._bodies else [line]

        return '\n'.join([f'define {header} {{', *expand(self.scopes[0].lines), terminator, '}'])


def format_float(value: float) -> str:
    """LLVM spells a float32 as the bits of the equal float64."""
    rounded = struct.unpack('f', struct.pack('f', value))[0]
    return f'0x{struct.pack(">d", rounded).hex()}'
