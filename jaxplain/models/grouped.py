"""Products in which each row has its own matrix of a stack, at the cost of that one alone.

JAX's `ragged_dot` multiplies every row by every matrix on a CPU and, through XLA, on a GPU. Here rows are sorted by
their matrix and taken a tile at a time. Two primitives are each other's derivatives, so every order of derivative and
every `vmap` is again one product over all rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float, Int

from jaxplain.basics.arrays import ceil_div
from jaxplain.basics.platforms import platform
from jaxplain.models.arithmetic import plain_product
from jaxplain.models.config import Arithmetic

_HEIGHTS = (1, 16, 32, 64, 96, 128, 256)  # of a CPU's tiles; each is a further product to compile
_GATHERED_WEIGHTS = 1 << 27  # that an accelerator copies for one batch of tiles
_TILES_A_MATRIX = 4  # on an accelerator, at which padding adds at most a quarter


def _times(x: Float[Array, "n k"], matrix: Array, transposed: bool, arithmetic: Arithmetic) -> Array:
    if (
        len(x) == 1 and platform().is_cpu
    ):  # which reads the matrix where it lies, while a product would copy it
        return (matrix * x).sum(1)[None] if transposed else (matrix * x.T).sum(0)[None]
    return plain_product(x, matrix.T if transposed else matrix, arithmetic)


def _in_turn(x: Array, stack: Array, groups: Array, *, transposed: bool, arithmetic: Arithmetic) -> Array:
    """On a CPU. A tile may reach into later groups' rows, whose own tiles then overwrite those."""
    heights = [own for own in _HEIGHTS if own < len(x)] + [len(x)] * (len(x) <= _HEIGHTS[-1])
    order = jnp.argsort(groups, stable=True)
    x, groups = jnp.pad(x[order], ((0, heights[-1]), (0, 0))), groups[order]
    ends = jnp.searchsorted(groups, jnp.arange(len(stack)), "right", method="compare_all").astype(jnp.int32)

    def tile(height: int, start: Int[Array, ""]) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(x, start, height)
        found = _times(rows, stack[groups[start]], transposed, arithmetic)
        return jnp.pad(found, ((0, heights[-1] - height), (0, 0)))

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, results = state
        count = jnp.minimum(ends[groups[start]] - start, heights[-1])
        tiles = [partial(tile, own) for own in heights]
        found = jax.lax.switch((count > jnp.array(heights)).sum(), tiles, start)
        # Outside the switch, in which XLA would copy all the results for each tile.
        return start + count, jax.lax.dynamic_update_slice_in_dim(results, found, start, 0)

    empty = jnp.zeros_like(x, shape=(len(x), stack.shape[1 if transposed else 2]))
    _, results = jax.lax.while_loop(lambda state: state[0] < ends[-1], step, (0 * ends[0], empty))
    return results[jnp.argsort(order)]


def _tiled(groups: Int[Array, " n"], count: int) -> tuple[Int[Array, "tiles h"], Int[Array, " tiles"], Array]:
    """Each tile's rows and matrix, and each row's place among the tiles'. A spare place names the row n."""
    rows = len(groups)
    height = min(1 << max((rows // (_TILES_A_MATRIX * count)).bit_length() - 1, 0), 512)
    tiles = min(rows, ceil_div(rows + count * (height - 1), height))
    order, sizes = jnp.argsort(groups, stable=True), jnp.bincount(groups, length=count + 1)
    room = ceil_div(sizes, height) * height
    shifts = (jnp.cumsum(room) - room) - (jnp.cumsum(sizes) - sizes)
    places = jnp.argsort(order) + shifts[groups]
    members = (
        jnp.full(tiles * height, rows).at[places].set(jnp.arange(rows), mode="drop").reshape(tiles, height)
    )
    return members, jnp.minimum(jnp.take(groups, members[:, 0], mode="clip"), count - 1), places


def _side_by_side(
    x: Array, stack: Array, groups: Array, *, transposed: bool, arithmetic: Arithmetic
) -> Array:
    """On an accelerator, which would wait for the host at each turn of a loop whose length it does not know."""
    members, matrices, places = _tiled(groups, len(stack))

    def of_tile(tile: tuple[Array, Array]) -> Array:
        return _times(jnp.take(x, tile[0], 0, mode="clip"), stack[tile[1]], transposed, arithmetic)

    at_once = min(ceil_div(_GATHERED_WEIGHTS, stack[0].size), len(members))
    results = jax.lax.map(of_tile, (members, matrices), batch_size=at_once)
    return jnp.take(jax.lax.collapse(results, 0, 2), places, 0, mode="clip")


def _rows_product(x: Array, stack: Array, groups: Array, *, on_cpu: bool, **how: Any) -> Array:
    results = (_in_turn if on_cpu else _side_by_side)(x, stack, groups, **how)
    return jnp.where(groups[:, None] < len(stack), results, 0)


def _outer_sums(
    left: Array, right: Array, groups: Array, like: Array, *, arithmetic: Arithmetic, **_: Any
) -> Array:
    """For each group, leftᵀ·right over its rows."""
    members, matrices, _places = _tiled(groups, len(like))

    def added(sums: Array, tile: tuple[Array, Array]) -> tuple[Array, None]:
        counted = (jnp.take(groups, tile[0], fill_value=len(like)) < len(like))[:, None]
        a, b = (jnp.where(counted, jnp.take(own, tile[0], 0, mode="clip"), 0) for own in (left, right))
        return sums.at[tile[1]].add(plain_product(a.T, b, arithmetic)), None

    return jax.lax.scan(added, jnp.zeros_like(left, shape=like.shape), (members, matrices))[0].astype(
        like.dtype
    )


_product, _outer = Primitive("grouped_product"), Primitive("grouped_outer_sums")
_product.def_abstract_eval(
    lambda x, stack, _, transposed, **how: x.update(shape=(x.shape[0], stack.shape[1 if transposed else 2]))
)
_outer.def_abstract_eval(lambda left, right, groups, like, **how: like)
for _primitive, _function in ((_product, _rows_product), (_outer, _outer_sums)):
    _primitive.def_impl(lambda *arrays, own=_primitive, **how: jax.jit(partial(own.bind, **how))(*arrays))
    mlir.register_lowering(_primitive, mlir.lower_fun(_function, multiple_results=False))

ad.defjvp(
    _product,
    lambda change, x, stack, groups, **how: _product.bind(change, stack, groups, **how),
    lambda change, x, stack, groups, **how: _product.bind(x, change, groups, **how),
    None,
)
ad.defjvp(
    _outer,
    lambda change, left, right, *others, **how: _outer.bind(change, right, *others, **how),
    lambda change, left, right, *others, **how: _outer.bind(left, change, *others, **how),
    None,
    None,
)


def _product_back(incoming: Any, x: Any, stack: Any, groups: Array, *, transposed: bool, **how: Any) -> Any:
    incoming = ad.instantiate_zeros(incoming)
    if ad.is_undefined_primal(x):
        return _product.bind(incoming, stack, groups, transposed=not transposed, **how), None, None
    sides = (incoming, x) if transposed else (x, incoming)
    return None, _outer.bind(*sides, groups, ad.zeros_like_aval(stack.aval), **how), None


def _outer_back(incoming: Any, left: Any, right: Any, groups: Array, _: Any, **how: Any) -> Any:
    incoming = ad.instantiate_zeros(incoming)
    if ad.is_undefined_primal(left):
        return _product.bind(right, incoming, groups, transposed=True, **how), None, None, None
    return None, _product.bind(left, incoming, groups, transposed=False, **how), None, None


def _merged(arrays: Sequence[Array], axes: Sequence[Any], size: int) -> list[Array]:
    each = zip(arrays, axes, strict=True)
    return [jax.lax.collapse(batching.bdim_at_front(own, axis, size), 0, 2) for own, axis in each]


def _apart(groups: Int[Array, " n"], count: int, size: int) -> Int[Array, " n"]:
    """The groups of `size` merged products, in their merged stacks."""
    return jnp.where(
        groups < count, groups + count * (jnp.arange(len(groups)) // (len(groups) // size)), count * size
    )


def _size(arrays: Sequence[Array], axes: Sequence[Any]) -> int:
    return next(own.shape[axis] for own, axis in zip(arrays, axes, strict=True) if axis is not None)


def _product_of_many(arrays: Sequence[Array], axes: Sequence[Any], **how: Any) -> tuple[Array, int]:
    size, stack = _size(arrays, axes), arrays[1]
    x, groups = _merged(arrays[::2], axes[::2], size)
    if axes[1] is not None:
        (stack,) = _merged([stack], axes[1:2], size)
        groups = _apart(groups, len(stack) // size, size)
    results = _product.bind(x, stack, groups, **how)
    return results.reshape(size, -1, results.shape[-1]), 0


def _outer_of_many(arrays: Sequence[Array], axes: Sequence[Any], **how: Any) -> tuple[Array, int]:
    left, right, groups, like = _merged(arrays, axes, size := _size(arrays, axes))
    sums = _outer.bind(left, right, _apart(groups, len(like) // size, size), like, **how)
    return sums.reshape(size, -1, *sums.shape[1:]), 0


ad.primitive_transposes[_product], ad.primitive_transposes[_outer] = _product_back, _outer_back
batching.primitive_batchers[_product], batching.primitive_batchers[_outer] = _product_of_many, _outer_of_many


def product_by_group(
    x: Float[Array, "n in"], stack: Array, groups: Int[Array, " n"], arithmetic: Arithmetic
) -> Float[Array, "n out"]:
    """Row i times the transpose of `stack[groups[i]]`. A row whose group is `len(stack)` gets zeros, for no work."""
    # Under shard_map, this is what sums the stack's gradient over the devices.
    if axes := jax.typeof(x).manual_axis_type.varying - jax.typeof(stack).manual_axis_type.varying:
        stack = jax.lax.pcast(stack, tuple(axes), to="varying")
    return _product.bind(x, stack, groups, transposed=True, arithmetic=arithmetic, on_cpu=platform().is_cpu)
