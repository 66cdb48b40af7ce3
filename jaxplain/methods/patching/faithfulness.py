"""How much of the model's behaviour a circuit keeps by itself (Hanna et al. 2024)."""

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from jaxplain.basics.errors import JaxplainError, check_count
from jaxplain.basics.limits import LARGEST_SEED
from jaxplain.methods.patching.edges import existing_edges
from jaxplain.methods.patching.effects import Patching, over_texts
from jaxplain.methods.patching.patched import Source, shape_of
from jaxplain.models.batch import Batch
from jaxplain.models.targets.target import TargetLike
from jaxplain.models.transformer import Transformer
from jaxplain.models.variants import map_over
from jaxplain.results.circuits import Circuit, Curve

_SIZES = 8


def _outputs(weights: Float[Array, "K n m"], own: Patching) -> Float[Array, " K"]:
    return map_over(lambda i: own.output(weights[i]), len(weights), own.at_once)


def circuit_faithfulness(
    params: Transformer,
    batch: Batch,
    circuit: Circuit,
    target: TargetLike = None,
    *,
    source: Source,
    seed: int = 0,
) -> Curve:
    """The mean target with all but the circuit's strongest parts patched: 0 with none of them kept, and 1 intact.

    The curve's last point is the whole circuit. `random` keeps as many parts, drawn from all.
    """
    check_count("seed", seed, 0, LARGEST_SEED)
    if not isinstance(circuit, Circuit):
        raise JaxplainError(
            "This needs a Circuit. Get one from Effects.circuit, or from a file by load_circuit."
        )
    if circuit.effects.shape != shape_of(circuit.of, params, 0):
        raise JaxplainError(f"This is no circuit of {params.config.name}. Make one with Effects.circuit.")
    exists = existing_edges(params.config) if circuit.of == "edges" else np.ones(circuit.effects.shape, bool)
    sizes = np.unique(np.geomspace(1, np.count_nonzero(circuit.effects), _SIZES).round().astype(int))
    drawn = np.random.default_rng(seed).random(exists.shape) * exists
    places = [
        np.argsort(np.argsort(-abs(own), None, stable=True)).reshape(own.shape)
        for own in (circuit.effects, drawn)
    ]
    weights = [~exists, exists, *(own >= size for own in places for size in sizes)]
    stacked = jnp.asarray(np.array(weights) & exists, params.config.float_type)
    outputs = over_texts(Partial(_outputs, stacked), params, batch, target, source, circuit.of, len(weights))
    intact, bare, *kept = np.asarray(outputs, float).sum(0)
    if np.isclose(intact, bare, rtol=1e-5):
        raise JaxplainError(
            "Patching every part leaves the target as it is. Choose a source that changes it."
        )
    return Curve(sizes, *np.split((np.array(kept) - bare) / (intact - bare), 2))
