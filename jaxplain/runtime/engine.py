"""Running a function of one row over many texts: packed, on all local devices, in few compiled shapes."""

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec
from jaxtyping import Bool, PyTree

from jaxplain.basics.arrays import ceil_div, entry
from jaxplain.basics.errors import JaxplainError, warn
from jaxplain.basics.memory import is_out_of_memory, planned_bytes, usable_bytes
from jaxplain.basics.platforms import platform
from jaxplain.basics.ragged import Ragged
from jaxplain.inputs.text.tokens import Tokens, TokenTable
from jaxplain.models.row import Row
from jaxplain.models.sharding import mesh_of
from jaxplain.models.targets.units import ByText, ByToken
from jaxplain.models.transformer import Transformer
from jaxplain.runtime.batching import (
    Batching,
    are_few,
    batching,
    tokens_at_once,
)
from jaxplain.runtime.layouts import FEW_ROWS, for_few_rows, with_rounded_kernels
from jaxplain.runtime.packing import Bucket, Placement, one_a_row, packed, widths_of
from jaxplain.runtime.steps import program_for


class Work(NamedTuple):
    """`step(model, row, values of the row's texts, arguments, variants at once)`, for all texts."""

    step: Callable[[Transformer, Row, PyTree, PyTree, int], PyTree]
    texts: Sequence[Tokens]
    values: PyTree = None  # of arrays with an entry for each text
    arguments: PyTree = None
    packs: bool = True  # whether texts may share a row
    variants: int = 1  # how many changed copies of a row the step can run side by side


class Engine:
    """A model on the local devices. It packs texts into rows, and sizes batches to the memory."""

    def __init__(self, model: Transformer, batch_tokens: int | None = None) -> None:
        self.mesh = mesh_of(model) or Mesh(np.array(jax.local_devices()), ("rows",))
        self.copies = self.mesh.shape.get("rows", 1)  # of the model, each of which takes its own rows
        self.model: Transformer = model if mesh_of(model) else self.replicated(model)
        self.batch_tokens = batch_tokens or tokens_at_once()  # for each device
        self.compile_seconds = 0.0
        self.is_reused = True  # or else a copy of the weights for few rows would take longer than it saves
        self._recomputes_from = math.inf  # the narrowest row on which the device has run out of memory
        self._needs: dict[Hashable, float] = {}
        self._compiled: set[Hashable] = set()

    @cached_property
    def _running(self) -> Transformer:
        return with_rounded_kernels(self.model)

    @cached_property
    def _for_few_rows(self) -> Transformer:
        return for_few_rows(self._running) if self.is_reused else self._running

    @contextmanager
    def compiling(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.compile_seconds += time.perf_counter() - start

    def clock(self) -> float:
        """It stands still while the engine compiles."""
        return time.perf_counter() - self.compile_seconds

    def call(self, function: Any, *arguments: PyTree, rows: float = math.inf) -> PyTree:
        """A jitted `function(model, *arguments)` that only runs forward, with its compiling timed apart.

        `rows` is how many vectors its products take at once, if that is known.
        """
        model = (
            self._for_few_rows
            if rows <= FEW_ROWS and not self.model.config.save_memory
            else self._forward_only
        )
        leaves, structure = jax.tree.flatten(arguments)
        if (key := (function, structure, *(leaf.shape for leaf in leaves))) not in self._compiled:
            with self.compiling():
                function.lower(model, *arguments).compile()
            self._compiled.add(key)
        return function(model, *arguments)

    @cached_property
    def _forward_only(self) -> Transformer:
        return self._running.configured(save_memory=False)

    def replicated(self, tree: PyTree) -> PyTree:
        return jax.device_put(tree, NamedSharding(self.mesh, Spec()))

    def run(self, work: Work, on_progress: Callable[[float], None] | None = None) -> PyTree:
        """The step's results as NumPy arrays, with an entry for each text. `on_progress` hears the share done."""
        texts = TokenTable.of(work.texts)
        work = work._replace(texts=texts, arguments=self.replicated(work.arguments))
        lengths = texts.lengths.tolist()
        few = self._are_few(lengths)
        results, is_done = None, np.zeros(len(texts), bool)
        packs = work.packs and not self.model.config.is_wrapped and "decoder_mask" not in texts.columns
        for bucket in self._packed(lengths) if packs else one_a_row(lengths):
            for placement, outputs in self._unspoilt(work, bucket, few):
                if results is None:
                    results = jax.tree.map(partial(_empty, texts), outputs, is_leaf=_is_marked)
                jax.tree.map(partial(_store, placement), outputs, results, is_leaf=_is_marked)
                is_done[placement.numbers] = True
                if on_progress:
                    on_progress(is_done.mean())
        return results

    def _packed(self, lengths: Sequence[int]) -> list[Bucket]:
        return packed(lengths, platform().narrowest_row)

    def _are_few(self, lengths: Sequence[int]) -> bool:
        return len(lengths) == 1 or are_few(sum(lengths), self.batch_tokens, self.copies)

    def _unspoilt(self, work: Work, bucket: Bucket, few: bool) -> Iterator[tuple[Placement, PyTree]]:
        """A mask cannot hold back a NaN, so the texts that may have caught one run again, alone."""
        doubtful: list[int] = []
        for placement, outputs in self._run_bucket(work, bucket, few):
            doubtful += placement.numbers[_may_be_spoilt(outputs, placement)].tolist()
            yield placement, outputs
        if doubtful:  # in rows of the same shape, which are compiled already
            yield from self._run_bucket(work, bucket._replace(rows=[[text] for text in doubtful]), few)

    def _run_bucket(self, work: Work, bucket: Bucket, few: bool) -> Iterator[tuple[Placement, PyTree]]:
        done = 0
        while done < len(bucket.rows):
            batch = self._fitting(work, bucket, few)
            size = batch.rows * self.copies * platform().batches_a_call
            parts = [bucket.rows[first : first + size] for first in range(done, len(bucket.rows), size)]
            calls = (self._start(work, bucket._replace(rows=rows), batch) for rows in parts)
            try:
                # The device works on the next call while the host unpacks this one.
                for (placement, outputs), _ in pairwise(chain[Any](calls, [None])):
                    yield placement, _on_host(outputs)
                    done += size
            except jax.errors.JaxRuntimeError as error:
                self._make_room_after(error, batch, bucket.width)

    def _fitting(self, work: Work, bucket: Bucket, few: bool) -> Batching:
        """The largest batch, up to `batch_tokens`, that this step can run in the device's memory.

        Where even one row does not fit, its backward passes compute each block again.
        """
        tokens = self.batch_tokens
        while True:
            batch = batching(tokens, bucket.width, work.variants, few)
            batch = batch._replace(recomputes=bucket.width >= self._recomputes_from)
            excess = self._compile(work, bucket, batch) / max(usable_bytes(), 1)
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

    def _inputs(self, work: Work, part: Bucket, batch: Batching) -> tuple[Placement, tuple[Any, ...]]:
        """Where each text lies, and the arguments of one call."""
        size = batch.rows * self.copies
        placement = Placement(TokenTable.of(work.texts), part, size * platform().batches_a_call)
        values = jax.tree.map(placement.by_slot, entry(work.values, placement.numbers))
        inputs = placement.rows(self.model.config.layout), values
        inputs = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), inputs)
        model = (
            self._for_few_rows
            if batch.rows * min(batch.at_once, work.variants) * part.width <= FEW_ROWS
            else self._running
        )
        model = self._running.configured(save_memory=True) if batch.recomputes else model
        return placement, (model, inputs, work.arguments, np.int32(ceil_div(len(part.rows), size)))

    def _start(self, work: Work, part: Bucket, batch: Batching) -> Any:
        placement, inputs = self._inputs(work, part, batch)
        return placement, program_for(inputs[0])(
            *inputs, step=work.step, mesh=self.mesh, at_once=batch.at_once
        )

    def _compile(self, work: Work, bucket: Bucket, batch: Batching) -> float:
        """The bytes that a call needs. Compiling here lets it be timed apart from the work."""
        leaves, structure = jax.tree.flatten((entry(work.values, 0), work.arguments))
        shapes = bucket.width, bucket.slots, frozenset(work.texts[0]), *(leaf.shape for leaf in leaves)
        shapes += (widths_of(TokenTable.of(work.texts), bucket),)
        if (key := (work.step, batch, structure, shapes)) not in self._needs:
            _, inputs = self._inputs(work, bucket._replace(rows=bucket.rows[:1]), batch)
            with self.compiling():
                lowered = program_for(inputs[0]).lower(
                    *inputs, step=work.step, mesh=self.mesh, at_once=batch.at_once
                )
                self._needs[key] = planned_bytes(lowered)
        return self._needs[key]


def _on_host(outputs: PyTree) -> PyTree:
    """As [rows, ...]."""
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), jax.device_get(outputs))


def _is_marked(node: Any) -> bool:
    """A result that is not marked is [S, ...], and has one shape for all texts."""
    return isinstance(node, ByToken | ByText)


def _empty(texts: TokenTable, output: Any) -> Ragged | np.ndarray:
    if isinstance(output, ByToken):
        return Ragged(
            np.empty((*output.array.shape[1:-1], texts.bounds[-1]), output.array.dtype), texts.bounds
        )
    if isinstance(output, ByText):
        return np.empty(len(texts), object)
    return np.empty((len(texts), *output.shape[2:]), output.dtype)


def _store(placement: Placement, output: Any, result: Any) -> None:
    if isinstance(output, ByToken):
        result.values[..., placement.token_numbers] = placement.from_tokens(output.array)
    elif isinstance(output, ByText):
        result[placement.numbers] = np.fromiter(placement.from_slots(output.array), object)
    else:
        result[placement.numbers] = placement.from_slots(output)


def _may_be_spoilt(outputs: PyTree, placement: Placement) -> Bool[np.ndarray, " texts"]:
    """The texts that share a row, and have a result that is not finite."""
    shares_row = placement.shares_row
    finite = np.ones_like(shares_row)
    for x in jax.tree.leaves(outputs, is_leaf=_is_marked) if shares_row.any() else ():
        if isinstance(x, ByToken):
            finite &= placement.on_all_tokens(np.isfinite(x.array).all(tuple(range(1, x.array.ndim - 1))))
        else:
            x = x.array if isinstance(x, ByText) else x
            finite &= placement.from_slots(np.isfinite(x).all(tuple(range(2, x.ndim))))
    return shares_row & ~finite
