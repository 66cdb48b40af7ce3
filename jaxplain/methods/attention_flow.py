"""Attention as a flow network."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplain.basics.errors import JaxplainError
from jaxplain.methods.attention import attention_only
from jaxplain.methods.common import shares
from jaxplain.methods.passes.run import Run
from jaxplain.methods.scoring.one_row import Scores

_UNITS = 2**29  # SciPy's solver takes 32-bit whole numbers, and a residual can be twice a capacity
_ACCURACY = 1e-12
_FLOATS_AN_EDGE = 8  # at least: its capacity, here and on the host, and its indices in the graph


@attention_only(source="Abnar and Zuidema 2020", cost="1 F + N flows", on_host=True)
def attention_flow(run: Run) -> Scores:
    """The maximum flow from the readout to each token, through attention and residuals; sums to 1.

    The flows are solved on the host, through a callback: `jit` and `vmap` work, `grad` gives 0.
    """
    if run.config.layout.encoder_decoder:
        raise JaxplainError("attention_flow is not defined for an encoder-decoder. Choose attention_rollout.")
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise JaxplainError(
            "attention_flow runs on the host, and JAX_PLATFORMS leaves the CPU out. Add it, as in cuda,cpu."
        ) from error
    floats_a_pair = run.config.heads + _FLOATS_AN_EDGE * run.config.layers
    run.check_dense_fits("attention_flow", floats_a_pair, "attention_rollout")
    residual = jnp.eye(run.row.width, dtype=run.config.float_type)
    capacities = jnp.stack([(maps.matrix().mean(0) + residual) / 2 for maps in run.blocks()])
    capacities = jnp.nan_to_num(capacities)  # the solver needs numbers; such a text gets NaN in the end
    dtype = capacities.dtype

    def on_host(bits: Any, segments: Any, readout: Any) -> np.ndarray:
        values = np.ascontiguousarray(bits).view(dtype)[..., 0]
        return _flows(values, np.asarray(segments), np.asarray(readout))[:, None].view(np.uint8)

    # Floats cross as bytes: the callback's thread does not see `with jax.enable_x64()`, and would round them.
    result = jax.ShapeDtypeStruct((run.row.width, dtype.itemsize), jnp.uint8)
    bits = jax.lax.bitcast_convert_type(capacities, jnp.uint8)
    flows = jax.pure_callback(
        on_host, result, bits, run.row.segments, run.readout > 0, vmap_method="sequential"
    )
    return shares(jax.lax.bitcast_convert_type(flows, dtype), run.row)


def _flows(
    capacities: Float[np.ndarray, "L T T"], segments: Int[np.ndarray, " T"], readout: Bool[np.ndarray, " T"]
) -> Float[np.ndarray, " T"]:
    from scipy.sparse import csr_array

    flows = np.zeros(len(segments), capacities.dtype)
    for text in np.unique(segments[readout]):
        tokens = np.flatnonzero(segments == text)
        own = capacities[:, tokens][:, :, tokens].astype(np.float64)
        layers, count = own.shape[:2]
        # One more level holds the source, which feeds the tokens that the head reads in equal shares.
        own = np.concatenate([own, np.zeros((1, count, count))])
        own[layers, 0] = readout[tokens] / readout[tokens].sum()
        # Node (l, n) has the number l * count + n, and block l leads from level l + 1 down to level l.
        layer, query, key = np.nonzero(own)
        edges = ((layer + 1) * count + query).astype(np.int32), (layer * count + key).astype(np.int32)
        source = (layers + 1) * count
        graph = csr_array((own[layer, query, key], edges), shape=(source + 1, source + 1))
        flows[tokens] = [_maximum_flow(graph, source, sink) for sink in range(count)]
    return flows


def _maximum_flow(residual: Any, source: int, sink: int) -> float:
    """Solve with capacities rounded down, then again, more finely, on what is left."""
    from scipy.sparse.csgraph import maximum_flow

    total, bound = 0.0, 1.0  # at most `bound` more can flow
    while bound > _ACCURACY:
        unit = bound / _UNITS
        rounded = residual.copy()
        rounded.data = (rounded.data.clip(0, bound) / unit).astype(np.int32)
        result = maximum_flow(rounded, source, sink)
        total += result.flow_value * unit
        residual = residual - result.flow * unit
        bound = min(residual.nnz * unit, bound / 2)
    return total
