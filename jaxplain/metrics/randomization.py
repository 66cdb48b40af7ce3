"""Whether scores depend on the weights at all."""

from itertools import count
from typing import Any

import jax
import numpy as np
from flax import nnx
from scipy.stats import spearmanr

from jaxplain.basics.arrays import entry
from jaxplain.basics.errors import JaxplainError, check_count
from jaxplain.basics.limits import LARGEST_SEED
from jaxplain.methods.passes.run import resolved
from jaxplain.methods.scoring.binding import MethodSpecs, read_methods
from jaxplain.methods.scoring.pure import batch_scores, read_batch_target
from jaxplain.models.batch import Batch, read_batch
from jaxplain.models.checkpoints.choosing_head import INITIAL_DEVIATION
from jaxplain.models.running import check_loaded
from jaxplain.models.targets.target import split
from jaxplain.models.targets.task import task_of
from jaxplain.models.transformer import EMBEDDING_PARTS, Transformer


def _redrawn(module: Any, key: jax.Array) -> Any:
    """As the checkpoints' initialiser does: normal matrices, zero biases, and LayerNorm scales of 1."""
    numbers = count()

    def fresh(path: Any, leaf: jax.Array) -> jax.Array:
        if leaf.dtype == "int8":
            raise JaxplainError("Weights in int8 cannot be drawn again. Load the model without weight_dtype.")
        if leaf.ndim > 1:
            draw = jax.random.normal(jax.random.fold_in(key, next(numbers)), leaf.shape, leaf.dtype)
            return INITIAL_DEVIATION * draw
        return jax.numpy.full_like(leaf, any(own in jax.tree_util.keystr(path) for own in ("scale", "gain")))

    return jax.tree.map_with_path(fresh, module)


def randomization_check(
    params: Transformer,
    batch: Batch,
    methods: MethodSpecs = "gradsam",
    *,
    cascading: bool = True,
    seed: int = 0,
) -> dict[str, dict[str, dict[str, float]]]:
    """How alike scores stay as weights are redrawn from the head down (Adebayo et al. 2018).

    Gives `{method: {stage: {"signed", "absolute"}}}`: mean Spearman correlations with the trained model's
    scores. One that stays high shows that the method ignores those weights. Texts whose scores are all equal are
    left out. With `cascading=False` each stage is redrawn alone.
    """
    check_loaded(params, "randomization_check")
    check_count("seed", seed, -LARGEST_SEED, LARGEST_SEED)
    config, rows, task = params.config, read_batch(batch, params.config), task_of(params.config)
    candidates, bound = np.asarray(rows.candidates), read_methods(methods, config)
    predicted = resolved(params, rows, split(read_batch_target(None, rows, batch, config).target)[0])
    target = entry(task.index(predicted), np.s_[:, 0])

    def scores_of(model: Transformer) -> dict[str, np.ndarray]:
        found, shape = batch_scores(model, batch, target, bound), (len(candidates), -1, rows.width)
        return {key: np.asarray(scores).reshape(shape).sum(1) for key, scores in found.items()}

    stages: dict[str, Any] = {"head": ["head"]}
    stages |= {f"block {layer}": layer for layer in reversed(range(config.layers))}
    stages["embeddings"] = [*EMBEDDING_PARTS]
    stages["head" if config.layout.pre_norm else "embeddings"].append("norm")
    trained, model = scores_of(params), params
    results: dict[str, dict[str, dict[str, float]]] = {key: {} for key in trained}
    for number, (stage, parts) in enumerate(stages.items()):
        model = nnx.clone(model if cascading else params)
        key = jax.random.fold_in(jax.random.key(seed), number)
        if isinstance(parts, int):
            model.blocks[parts] = _redrawn(model.blocks[parts], key)
        else:
            redrawn = _redrawn([getattr(model, name) for name in parts], key)
            for name, part in zip(parts, redrawn, strict=True):
                setattr(model, name, part)
        for method, scores in scores_of(model).items():
            results[method][stage] = {
                "signed": _mean_spearman(trained[method], scores, candidates),
                "absolute": _mean_spearman(abs(trained[method]), abs(scores), candidates),
            }
    return results


def _mean_spearman(first: np.ndarray, second: np.ndarray, among: np.ndarray) -> float:
    pairs = [(a[own], b[own]) for a, b, own in zip(first, second, among, strict=True) if own.any()]
    values = [spearmanr(a, b).statistic for a, b in pairs if np.ptp(a) and np.ptp(b)]
    return float(np.mean(values)) if values else float("nan")
