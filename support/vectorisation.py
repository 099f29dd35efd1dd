"""Kernel helpers that keep a CPU's loops vectorised and in its cache. They cost nothing on a GPU."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

from typing import Any

import warp as wp

VECTOR_WIDTH = wp.constant(8)  # floats in an AVX2 register
Block = wp.types.vector(VECTOR_WIDTH, float)


@wp.func_native("assert(index >= 0); __builtin_assume(index >= 0); return index;")
def assume_non_negative(index: int) -> int:
    """Removes Warp's wrap-around of negative indexes, which costs three instructions and prevents vectorisation."""
    ...


@wp.func_native("#ifdef __FMA__\nreturn __builtin_fmaf(a, b, c);\n#else\nreturn a * b + c;\n#endif\n")
def multiply_add(a: float, b: float, c: float) -> float:
    """One instruction. The CPU compiler does not fuse Warp's own operators."""
    ...


@wp.func_native('asm volatile("");')
def disable_loop_vectorisation() -> None:
    """For a loop whose body is vectorised. The compiler would otherwise vectorise across iterations, with gathers."""
    ...


@wp.func
def minimum(a: Any, b: Any):  # noqa: ANN201  Warp infers the generic type
    """`b` if either is NaN. It is one instruction, and `wp.min` of floats is four."""
    return wp.where(a < b, a, b)


@wp.func
def maximum(a: Any, b: Any):  # noqa: ANN201
    """`b` if either is NaN."""
    return wp.where(a > b, a, b)


@wp.func
def clamp(value: float, low: float, high: float) -> float:
    """`low` if `value` is NaN."""
    return minimum(maximum(value, low), high)


@wp.func
def shift_rounding(value: wp.uint16, bits: int) -> wp.uint16:
    """Removes fractional bits from fixed point. A vector holds twice as many 16-bit values as floats."""
    return (value + wp.uint16(1 << (bits - 1))) >> wp.uint16(bits)


def create_row_buffer(shape: tuple[int, ...], dtype: Any, device: wp.Device) -> wp.array:
    """Scratch memory between two loops of a kernel, in which each thread reads only what it wrote.

    A CPU runs one row at a time, so there all rows alias one, which stays in the L1 cache.
    """
    if not device.is_cpu:
        return wp.empty(shape, dtype=dtype, device=device)
    row = wp.empty(shape[1], dtype=dtype, device=device)
    buffer = wp.array(ptr=row.ptr, dtype=dtype, shape=shape, strides=(0, *row.strides), device=device)
    buffer.backing_row = row  # keeps the memory alive
    return buffer
