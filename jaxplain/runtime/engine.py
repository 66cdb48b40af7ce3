"""Running a function of one row over many texts: packed, on all local devices, in few compiled shapes."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jaxtyping import PyTree

from jaxplain.errors import JaxplainError, warn
from jaxplain.models.layers import Linear
from jaxplain.models.row import Row, over_rows
from jaxplain.models.transformer import Transformer
from jaxplain.passes.memory import is_out_of_memory, planned_bytes, usable_bytes
from jaxplain.passes.sampling import tokens_at_once
from jaxplain.runtime.batching import Batching, are_few, batches_a_call, batching, narrowest_row
from jaxplain.runtime.packing import ALWAYS_FILLED, Place, Shelf, by_slot, fill, one_a_row, packed
from jaxplain.text.encoding import Tokens, length

# (model, row, values of its texts [S, ...], shared arguments, variants at once)
#     -> (results by token [..., T], results by text [S, ...])
Step = Callable[[Transformer, Row, Any, Any, int], tuple[PyTree, PyTree]]
_Results = dict[int, tuple[PyTree, PyTree]]


class _Work(NamedTuple):
    step: Step
    texts: Sequence[Tokens]
    values: np.ndarray | None
    arguments: Any


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("rows",))


@partial(jax.jit, static_argnames=("step", "mesh", "at_once"))
def _run_batches(
    model: Transformer,
    rows: Row,
    values: Any,
    arguments: Any,
    count: Any,
    *,
    step: Step,
    mesh: Mesh,
    at_once: int,
) -> PyTree:
    """The first `count` batches of [batches, rows, ...]. As `count` is traced, one program serves any."""

    def on_one_device(model: Transformer, rows: Row, values: Any, arguments: Any, count: Any) -> PyTree:
        @jax.jit
        def batch(model: Transformer, inputs: Any, arguments: Any) -> PyTree:
            skipped = model.config.readout_skips
            return over_rows(
                lambda row, own: step(model, row.reading_before(skipped), own, arguments, at_once), *inputs
            )

        def inputs(index: Any) -> Any:
            return jax.tree.map(lambda x: x[index], (rows, values))

        def run(index: Any, results: PyTree) -> PyTree:
            return jax.tree.map(
                lambda x, new: x.at[index].set(new), results, batch(model, inputs(index), arguments)
            )

        shapes = batch.eval_shape(model, inputs(0), arguments)
        empty = jax.tree.map(lambda x: jnp.zeros((len(rows.segments), *x.shape), x.dtype), shapes)
        return jax.lax.fori_loop(0, count, run, empty)

    shared, split = Spec(), Spec(None, "rows")
    # Nothing crosses devices. With the check on, JAX would sum some inner gradients over them.
    return jax.shard_map(
        on_one_device,
        mesh=mesh,
        in_specs=(shared, split, split, shared, shared),
        out_specs=split,
        check_vma=False,
    )(model, rows, values, arguments, count)


class Engine:
    def __init__(self, model: Transformer, batch_tokens: int | None = None) -> None:
        self.mesh = local_mesh()
        self.model: Transformer = self.replicated(model)
        self.batch_tokens = batch_tokens or tokens_at_once()  # for each device
        self.compile_seconds = 0.0
        self.on_progress: Callable[[float], None] = lambda share: None
        self._share_done = 0.0
        self._recomputes_from = math.inf  # the narrowest row on which the device has run out of memory
        self._needs: dict[Hashable, float] = {}

    @cached_property
    def _running(self) -> Transformer:
        """In bfloat16, with kernels that are rounded and transposed once and not in every call."""
        if self.model.config.dtype != "bfloat16":
            return self.model
        model = nnx.clone(self.model)
        for _, layer in nnx.iter_modules(model):
            if isinstance(layer, Linear):
                kernel = layer.arrays[0].astype(jnp.bfloat16)
                layer.rounded = kernel, kernel.T
        return model

    def replicated(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, NamedSharding(self.mesh, Spec()))

    def run(
        self,
        step: Step,
        texts: Sequence[Tokens],
        values: np.ndarray | None = None,
        arguments: Any = None,
        packs: bool = True,
        variants: int = 1,
    ) -> list[tuple[PyTree, PyTree]]:
        """For each text, its part of the step's two results, as NumPy arrays."""
        lengths = [length(text) for text in texts]
        work, self._share_done = _Work(step, texts, values, self.replicated(arguments)), 0.0
        few = are_few(sum(lengths), self.batch_tokens, self.mesh.size)
        results: _Results = {}
        for shelf in packed(lengths, narrowest_row()) if packs else one_a_row(lengths):
            while True:
                batch = self._fitting(work, shelf, variants, few)
                try:
                    results |= self._run_shelf(work, shelf, batch)
                    break
                except jax.errors.JaxRuntimeError as error:
                    self._make_room_after(error, batch, shelf.width)
        return [results[text] for text in range(len(texts))]

    def _fitting(self, work: _Work, shelf: Shelf, variants: int, few: bool) -> Batching:
        """The largest batch, up to `batch_tokens`, that this step can run in the device's memory.

        Where even one row does not fit, its backward passes compute each block again.
        """
        tokens = self.batch_tokens
        while True:
            batch = batching(tokens, shelf.width, variants, few)
            batch = batch._replace(recomputes=shelf.width >= self._recomputes_from)
            excess = self._compile(work, shelf, batch) / max(usable_bytes(), 1)
            if excess <= 1:
                return batch
            if batch.is_smallest:
                return batch._replace(recomputes=True)
            tokens >>= math.ceil(math.log2(excess))

    def _make_room_after(self, error: Exception, batch: Batching, width: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if batch.is_smallest and (batch.recomputes or self.model.config.save_memory):
            raise JaxplainError(
                f"The device ran out of memory on one row of {width} tokens, though it kept only each block's "
                "input. Lower max_length, or use fewer methods."
            ) from error
        if batch.is_smallest:
            self._recomputes_from = width
            warn(f"The device ran out of memory on one row of {width} tokens. Going on as with save_memory.")
            return
        self.batch_tokens = batch.rows * batch.at_once * width // 2
        warn(f"The device ran out of memory. Going on with {self.batch_tokens} tokens a batch.")

    def _inputs(self, work: _Work, part: Shelf, batch: Batching) -> tuple[tuple[Any, ...], dict[int, Place]]:
        """The arguments of one call, and where each text lies."""
        size = batch.rows * self.mesh.size
        rows, places = fill(work.texts, part, size * batches_a_call(), self.model.config.is_decoder)
        inputs = rows, None if work.values is None else by_slot(work.values, places, rows)
        inputs = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), inputs)
        model = self._running.configured(save_memory=True) if batch.recomputes else self._running
        return (model, *inputs, work.arguments, np.int32(-(-len(part.rows) // size))), places

    def _compile(self, work: _Work, shelf: Shelf, batch: Batching) -> float:
        """The bytes that a call needs. Compiling here lets it be timed apart from the work."""
        value = None if work.values is None else work.values[0]
        leaves, structure = jax.tree.flatten((value, work.arguments))
        layout = shelf.width, shelf.slots, frozenset(work.texts[0]) | ALWAYS_FILLED
        key = (work.step, batch, layout, structure, *(leaf.shape for leaf in leaves))
        if key not in self._needs:
            start = time.perf_counter()
            inputs, _ = self._inputs(work, shelf._replace(rows=[]), batch)
            lowered = _run_batches.lower(*inputs, step=work.step, mesh=self.mesh, at_once=batch.at_once)
            self._needs[key] = planned_bytes(lowered)
            self.compile_seconds += time.perf_counter() - start
        return self._needs[key]

    def _run_shelf(self, work: _Work, shelf: Shelf, batch: Batching) -> _Results:
        rows_a_call = batch.rows * self.mesh.size * batches_a_call()
        results: _Results = {}
        running = None
        for first in range(0, len(shelf.rows), rows_a_call):
            part = shelf._replace(rows=shelf.rows[first : first + rows_a_call])
            inputs, places = self._inputs(work, part, batch)
            started = _run_batches(*inputs, step=work.step, mesh=self.mesh, at_once=batch.at_once), places
            # The device works on this call while the host unpacks the one before.
            results |= self._unpack(*running, work.texts) if running else {}
            running = started
        return results | (self._unpack(*running, work.texts) if running else {})

    def _unpack(self, outputs: PyTree, places: dict[int, Place], texts: Sequence[Tokens]) -> dict[int, Any]:
        outputs = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.device_get(outputs))
        (by_token, token_tree), (by_text, text_tree) = map(jax.tree.flatten, outputs)

        def own(text: int, place: Place) -> tuple[PyTree, PyTree]:
            span = slice(place.start, place.start + length(texts[text]))
            return (
                jax.tree.unflatten(token_tree, [x[place.row, ..., span].copy() for x in by_token]),
                jax.tree.unflatten(text_tree, [x[place.row, place.slot].copy() for x in by_text]),
            )

        self._share_done += len(places) / len(texts)
        self.on_progress(min(self._share_done, 1))
        return {text: own(text, place) for text, place in places.items()}
