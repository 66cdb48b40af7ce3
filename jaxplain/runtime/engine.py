"""Running a function of one row over many texts: packed, on all local devices, in few compiled shapes."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jaxtyping import PyTree

from jaxplain.errors import JaxplainError, warn
from jaxplain.models.layers import Linear
from jaxplain.models.row import Row
from jaxplain.models.transformer import Transformer
from jaxplain.passes.sampling import tokens_at_once
from jaxplain.runtime.packing import Place, Shelf, by_slot, fill, one_a_row, packed
from jaxplain.text.encoding import Tokens, length

# (model, row, values of its texts [S, ...], shared arguments, variants at once)
#     -> (results by token [..., T], results by text [S, ...])
Step = Callable[[Transformer, Row, Any, Any, int], tuple[PyTree, PyTree]]
# XLA maps fresh working memory for each call, so several batches share one.
BATCHES_A_CALL = 32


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
            return jax.vmap(lambda row, own: step(model, row, own, arguments, at_once))(*inputs)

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
        self._compiled: set[Hashable] = set()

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
        """For each text, its part of the step's two results, as NumPy arrays.

        A step that runs several `variants` of a row fills its batch with those, and so wastes no spare rows.
        """
        lengths = [length(text) for text in texts]
        results: dict[int, tuple[PyTree, PyTree]] = {}
        arguments, self._share_done = self.replicated(arguments), 0.0
        for shelf in packed(lengths) if packs else one_a_row(lengths):
            # A few texts go a row at a time, so as not to pay for a full batch.
            few = 2 * sum(lengths) <= self.batch_tokens * self.mesh.size
            while True:
                rows_each = 1 if few else max(1, self.batch_tokens // (shelf.width * variants))
                try:
                    results |= self._run_shelf(step, texts, values, arguments, shelf, rows_each)
                    break
                except jax.errors.JaxRuntimeError as error:
                    self._halve_after(error, rows_each, shelf.width)
        return [results[text] for text in range(len(texts))]

    def _halve_after(self, error: Exception, rows_each: int, width: int) -> None:
        if "RESOURCE_EXHAUSTED" not in str(error) and "out of memory" not in str(error).lower():
            raise error
        if rows_each == 1 and self.batch_tokens < 2 * width:
            raise JaxplainError(
                f"The device ran out of memory on one row of {width} tokens. Lower max_length, or use fewer methods."
            ) from error
        self.batch_tokens //= 2
        warn(f"The device ran out of memory. Going on with {self.batch_tokens} tokens a batch.")

    def _run_shelf(
        self, step: Step, texts: Sequence[Tokens], values: Any, arguments: Any, shelf: Shelf, rows_each: int
    ) -> dict[int, tuple[PyTree, PyTree]]:
        rows_a_batch = rows_each * self.mesh.size
        rows_a_call = rows_a_batch * BATCHES_A_CALL
        at_once = max(1, self.batch_tokens // (rows_each * shelf.width))
        run = partial(_run_batches, self._running, step=step, mesh=self.mesh, at_once=at_once)
        results: dict[int, tuple[PyTree, PyTree]] = {}
        running = None
        for first in range(0, len(shelf.rows), rows_a_call):
            part = shelf._replace(rows=shelf.rows[first : first + rows_a_call])
            rows, places = fill(texts, part, rows_a_call, self.model.config.is_decoder)
            inputs = rows, None if values is None else by_slot(values, places, rows)
            inputs = jax.tree.map(lambda x: x.reshape(BATCHES_A_CALL, rows_a_batch, *x.shape[1:]), inputs)
            self._compile(run, (*inputs, arguments))
            started = run(*inputs, arguments, np.int32(-(-len(part.rows) // rows_a_batch))), places
            # The device works on this call while the host unpacks the one before.
            results |= self._unpack(*running, texts) if running else {}
            running = started
        return results | (self._unpack(*running, texts) if running else {})

    def _compile(self, run: partial[Any], inputs: Any) -> None:
        """Run no batches, so that compiling can be timed apart from the work."""
        leaves, structure = jax.tree.flatten(inputs)
        key = (*run.keywords.values(), structure, *(leaf.shape for leaf in leaves))
        if key not in self._compiled:
            start = time.perf_counter()
            jax.block_until_ready(run(*inputs, np.int32(0)))
            self.compile_seconds += time.perf_counter() - start
            self._compiled.add(key)

    def _unpack(self, outputs: PyTree, places: dict[int, Place], texts: Sequence[Tokens]) -> dict[int, Any]:
        by_token, by_text = jax.tree.map(lambda x: np.asarray(x).reshape(-1, *x.shape[2:]), outputs)

        def own(text: int, place: Place) -> tuple[PyTree, PyTree]:
            span = slice(place.start, place.start + length(texts[text]))
            return (
                jax.tree.map(lambda x: x[place.row, ..., span].copy(), by_token),
                jax.tree.map(lambda x: x[place.row, place.slot].copy(), by_text),
            )

        self._share_done += len(places) / len(texts)
        self.on_progress(min(self._share_done, 1))
        return {text: own(text, place) for text, place in places.items()}
