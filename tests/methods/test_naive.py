"""Methods without stored scores, against separate plain implementations and their own properties."""

from itertools import permutations

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.linear_model import Ridge

import jaxplain as jx
from jaxplain.methods.passes.draws import token_keys, uniform
from jaxplain.methods.perturbations import mean_marginals
from jaxplain.methods.scoring.pure import method
from jaxplain.methods.scoring.registry import METHODS
from jaxplain.models.batch import read_batch
from tests.families import checkpoint, explainer, model, tokenizer
from tests.support import error, padded, reference, reference_model


@pytest.fixture
def params(x64):
    return model(dtype="float64")


def text(words="the film xy the plot", pair=None, family="bert"):
    return {name: rows[0] for name, rows in jx.encode(tokenizer(family), words, pair).items()}


def logits_of(params, one, ids):
    ids = np.array(ids)
    return np.asarray(
        jx.logits(params, {k: np.broadcast_to(v, ids.shape) for k, v in one.items()} | {"input_ids": ids})
    )


def keys_of(one, sample, **settings):
    return token_keys(jax.tree.map(lambda x: x[0], read_batch(one, model().config)), None, sample, **settings)


def embeddings(params, ids):
    return np.asarray(params.words.embedding[...])[ids]


def gradient_at(params, one, x, output):
    return np.asarray(jax.grad(lambda x: output(jx.logits(params, one | {"inputs_embeds": x})))(x))


def test_attention_flow_is_the_maximum_flow(params):
    one = text("the film is good")
    graph, size = nx.DiGraph(), len(one["input_ids"])
    for layer, attention in enumerate(np.asarray(jx.intermediates(params, one).attentions).mean(1)):
        for (query, key), capacity in np.ndenumerate((attention + np.eye(size)) / 2):
            graph.add_edge((layer + 1, query), (layer, key), capacity=capacity)
    flows = np.array([nx.maximum_flow_value(graph, (2, 0), (0, key)) for key in range(size)])
    assert error(jx.attention_flow(params, one), flows / flows.sum()) < 1e-5


def test_cls_attention_pools_words_and_drops_the_query(params):
    one = text("the xy film", "a plot")
    raw = np.asarray(jx.intermediates(params, one).attentions)[-1, :, 0].mean(0)
    pooled = np.array([0, raw[1], raw[2:4].mean(), raw[2:4].mean(), raw[4], 0, 0, 0, 0])
    assert error(jx.cls_attention(params, one), pooled / pooled.sum()) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("tau", [None, 2])
def test_decoded_grad_cam(params, tau):
    one, base = text(), model("bert", "lm", "float64")
    head, ids = jx.load_lm_head(checkpoint("bert", "lm"), "float64"), one["input_ids"]
    inside = jx.intermediates(params, one, 1, gradients=True)
    hidden = inside.hidden_states[1]
    cam = np.maximum((hidden * inside.hidden_gradients[1]).sum(-1), 0)
    assert error(head(jx.intermediates(base, one).hidden_states[-1]), jx.logits(base, one)) < 1e-9
    credit = dict.fromkeys(ids, 0.0)
    for score, shares in zip(cam, softmax(np.asarray(head(hidden)), -1), strict=True):
        for token in sorted(credit, key=lambda token: -shares[token])[:tau]:
            credit[token] += score * shares[token]
    expected = [credit[token] for token in ids]
    assert error(jx.decoded_grad_cam(params, one, 1, lm_head=head, layer="all", tau=tau)[1], expected) < 1e-9
    assert error(jx.decode_layer_scores(cam, hidden, one, head, tau=tau), expected) < 1e-9


def test_a_head_with_another_vocabulary_is_refused():
    with pytest.raises(jx.JaxplainError, match="differ in vocabulary"):
        jx.decoded_grad_cam(model(), text(), lm_head=jx.load_lm_head(checkpoint("roberta", "lm")))


@pytest.mark.slow
def test_simple_and_smooth_gradients(params):
    one = text()
    x, loss = embeddings(params, one["input_ids"]), lambda logits: -jax.nn.log_softmax(logits)[2]
    simple = abs((x * gradient_at(params, one, x, loss)).sum(-1))
    assert error(jx.simple_gradient(params, one, 2), simple / simple.sum()) < 1e-9
    noises = [
        jax.vmap(lambda key: jax.random.normal(key, (16,), jnp.float32))(keys_of(one, i)) for i in range(3)
    ]
    smooth = abs(
        sum(gradient_at(params, one, x + 0.1 * np.ptp(x) * np.float64(n), loss) for n in noises)
    ).sum(-1)
    # The draws are float32, and compiled they may differ from these in the last bit.
    assert error(jx.smooth_grad(params, one, 2, samples=3, noise=0.1), smooth / smooth.sum()) < 1e-7


def test_integrated_gradients_is_complete_and_gradient_shap_samples_its_path(params):
    one = text()
    blank = np.where(one["special_tokens_mask"], one["input_ids"], 0)
    intact, empty = logits_of(params, one, [one["input_ids"], blank])[:, 1]
    assert jx.integrated_gradients(params, one, 1, steps=60).sum() == pytest.approx(intact - empty, abs=1e-7)
    x, start = embeddings(params, one["input_ids"]), embeddings(params, blank)
    points = [float(uniform(keys_of(one, i, same_within_text=True))[0]) for i in range(3)]
    mean = np.mean([gradient_at(params, one, start + at * (x - start), lambda y: y[1]) for at in points], 0)
    assert (
        error(jx.gradient_shap(params, one, 1, samples=3, wrt="word_embedding"), ((x - start) * mean).sum(-1))
        < 1e-9
    )


@pytest.mark.slow
def test_the_explainer_reports_a_large_completeness_error():
    rough, fine = "integrated_gradients:steps=1,rule=left", "integrated_gradients:steps=40"
    with pytest.warns(jx.JaxplainWarning, match=f"{rough}: the completeness error"):
        (result,) = explainer().explain("the film is not dull", [rough, fine])
    assert result.completeness_error[fine] < 1e-3 and len(result.notes) == 1


def test_the_explainer_reports_the_dead_case():
    params = jax.tree.map(np.array, model("distilbert"))
    params.head.output.kernel.set_value(-abs(params.head.output.kernel[...]))
    with pytest.warns(jx.JaxplainWarning, match="all relevance is zero"):
        (result,) = jx.Explainer(params, tokenizer("distilbert")).explain("a film", "full_lrp")
    assert not result.scores["full_lrp"].any()


def test_all_orders_give_the_stored_shapley_values(x64):
    case = next(case for case in reference("tiny_bert")["cases"] if "shapley_exact" in case["scores"])
    inner = len(case["input_ids"]) - 2
    turns = jnp.array([[inner, *order, inner + 1] for order in permutations(range(inner))])
    exact = method(packs=lambda _: False)(lambda run: mean_marginals(run, turns))
    del METHODS["<lambda>"]
    scores = exact(reference_model(dtype="float64"), padded([case]), case["target"])
    assert error(scores[0], case["scores"]["shapley_exact"]) < 1e-4


def test_shapley_sampling(params):
    one, expected = text(), 0
    candidates = np.flatnonzero(one["special_tokens_mask"] == 0)
    for sample in range(3):
        order = candidates[np.argsort(np.asarray(uniform(keys_of(one, sample)))[candidates])]
        states = [
            np.where(np.isin(np.arange(8), order[count:]), 0, one["input_ids"])
            for count in range(len(order) + 1)
        ]
        expected = expected + np.bincount(order, np.diff(logits_of(params, one, states)[:, 0]), 8) / 3
    assert error(jx.shapley_sampling(params, one, 0, samples=3), expected) < 1e-9


def test_lime_is_a_ridge_regression(params):
    one = text()
    samples = 25 + 5 * (one["special_tokens_mask"] == 0).sum()
    removed = np.array([uniform(keys_of(one, sample)) < 0.3 for sample in range(samples)]) & (
        one["special_tokens_mask"] == 0
    )
    outputs = logits_of(params, one, np.where(removed, 0, one["input_ids"]))[:, 0]
    fitted = Ridge(alpha=1).fit(1.0 * ~removed, outputs, sample_weight=1 - removed.mean(-1))
    assert error(jx.lime(params, one, 0), fitted.coef_) < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "gpt2", "distilbert"])
def test_conservation(family, x64):
    params, one = model(family, dtype="float64"), text(family=family)
    scores = jx.attribute(params, one, ["full_lrp", "decompx", "attention_rollout", "alti"], 1)
    assert scores.pop("decompx").sum() == pytest.approx(float(jx.logits(params, one)[1]), abs=1e-8)
    assert {name: round(float(own.sum()), 4) for name, own in scores.items()} == dict.fromkeys(scores, 1)


def test_random_follows_the_key_and_the_text():
    one, other = text(), text("the film xy the cast")
    assert error(jx.random(model(), one), jx.random(model(), one, key=jax.random.key(0))) == 0
    assert (jx.random(model(), one) != jx.random(model(), one, key=jax.random.key(1))).all()
    assert (jx.random(model(), one) != jx.random(model(), other)).all()


@pytest.mark.slow
def test_a_registered_method_sees_padded_batches():
    def last_attention(params, batch, target=None, *, scale=1):
        assert batch["input_ids"].ndim == 2
        return scale * jx.intermediates(params, batch).attentions[:, -1, :, 0].mean(1)

    jx.register_method("last_attention", last_attention)
    methods = [
        "last_attention:scale=2",
        "raw_attention",
        *(f"iterative_removal:tries=1,base={b}" for b in ("last_attention", "raw_attention")),
    ]
    try:
        results = explainer().explain(["a film", "the plot is not dull"], methods)
    finally:
        del METHODS["last_attention"]
    for own, built_in, first, second in (result.scores.values() for result in results):
        assert error(own, 2 * built_in) < 1e-5 and (first == second).all()
    with pytest.raises(jx.JaxplainError, match="built-in"):
        jx.register_method("gradsam", last_attention)


def best_by_brute_force(params, one, sign):
    """The order of words with the greatest (or least) AOPC, and that AOPC."""
    words = range(one["word_ids"].max() + 1)
    orders, target = list(permutations(words)), int(jx.logits(params, one).argmax())
    states = [
        np.where(np.isin(one["word_ids"], order[:count]), 4, one["input_ids"])
        for order in orders
        for count in range(len(words) + 1)
    ]
    p = np.exp(log_softmax(logits_of(params, one, states), -1))[:, target].reshape(len(orders), -1)
    areas = (p[:, :1] - p[:, 1:]).mean(-1)
    return orders[(sign * areas).argmax()], areas[(sign * areas).argmax()]


@pytest.mark.slow
def test_a_wide_beam_is_brute_force_and_gives_the_exact_limits(params):
    one = text("not xy good film cast")
    (best, upper), (worst, lower) = (best_by_brute_force(params, one, sign) for sign in (1, -1))
    most, least = (
        jx.beam_search(params, one, width=120, objective=o) for o in ("comprehensiveness", "sufficiency")
    )

    def by_word(scores):
        return np.bincount(one["word_ids"][1:-1], scores[1:-1])

    assert tuple(np.argsort(-by_word(most))) == best and sorted(by_word(most)) == [0, 1, 2, 3, 4]
    assert tuple(np.argsort(by_word(least))) == worst
    assert jx.comprehensiveness(params, one, most) == pytest.approx(upper)
    assert jx.sufficiency(params, one, least) == pytest.approx(lower)
    scores = jx.attcat(params, one)
    plain = jx.comprehensiveness(params, one, scores)
    assert jx.comprehensiveness(params, one, scores, normalize=True) == pytest.approx(
        (plain - lower) / (upper - lower)
    )


def test_searched_limits_are_the_beams_own(params):
    one = text("not good film a cast is the dull plot was fine")
    most, least = (
        jx.beam_search(params, one, width=2, objective=o) for o in ("comprehensiveness", "sufficiency")
    )
    assert jx.comprehensiveness(params, one, most, normalize=True, width=2) == pytest.approx(1)
    assert jx.sufficiency(params, one, least, normalize=True, width=2) == pytest.approx(0, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("removal", ["mask", "delete"])
def test_iterative_removal_is_the_plain_loop(params, removal):
    one, order = text("not good film a cast is the dull"), []
    for quota in (3, 3, 2):
        gone = np.isin(np.arange(10), order)
        kept = np.flatnonzero(~gone) if removal == "delete" else np.arange(10)
        if len(order) < 6:  # the last round goes by the scores of the one before
            now = {
                name: values[kept]
                for name, values in (one | {"input_ids": np.where(gone, 4, one["input_ids"])}).items()
            }
            scores = dict(zip(kept, np.asarray(jx.attcat(params, now, 0)), strict=True))
        order += sorted(set(range(1, 9)) - set(order), key=lambda place: -scores[place])[:quota]
    ours = jx.iterative_removal(params, one, 0, base="attcat", rounds=3, tries=1, removal=removal)
    assert np.asarray(ours)[order].tolist() == list(range(7, -1, -1))


@pytest.mark.slow
@pytest.mark.parametrize(("passes", "depth", "lowest"), [(3, 1.0, 0), (2, 0.5, 1), (1, 0.1, 1)])
def test_iterative_lrp_is_the_plain_loop(params, passes, depth, lowest):
    one, order, intact = text("not good film a cast is the dull"), [], None
    for number in range(1, passes + 1):
        now = one | {"input_ids": np.where(np.isin(np.arange(10), order), 4, one["input_ids"])}
        by_class = np.array([jx.cat(params, now, own, rules="cp", per_layer=True) for own in range(3)])
        logits = np.asarray(jx.logits(params, now))
        rivals = np.exp(log_softmax(logits[1:]))  # the log-odds is the logit less their log-sum-exp
        scores = (by_class[0] - np.tensordot(rivals, by_class[1:], 1))[lowest:].sum(0)
        intact = scores if number == 1 else intact
        if number > 1 and logits[0] - np.logaddexp(*logits[1:]) < -3:
            scores = scores / abs(scores[1:9]).sum() + 3 * intact / abs(intact[1:9]).sum()
        count = 8 if number == passes else max(int(np.ceil(8 * (number / (passes + 1)) ** 2)), number)
        order += sorted(set(range(1, 9)) - set(order), key=lambda place: -scores[place])[: count - len(order)]
    ours = np.asarray(jx.iterative_lrp(params, one, 0, passes=passes, depth=depth))
    assert error(ours[order], 1 / np.arange(1, 9)) < 1e-6 and not ours[[0, 9]].any()


def test_trying_every_token_in_every_round_is_greedy_search(params):
    one = text("not good film a cast")
    ours = jx.iterative_removal(params, one, base="random", rounds=5, tries=5, checked_rounds=5)
    assert error(ours, jx.beam_search(params, one, width=1, unit="token")) == 0


def test_a_search_reads_embeddings_as_it_reads_ids():
    params, batch = model(), jx.encode(tokenizer(), ["a dull plot", "good"])
    embeds = np.asarray(params.words.embedding[...])[batch["input_ids"]]
    without_ids = {name: own for name, own in batch.items() if name != "input_ids"} | {
        "inputs_embeds": embeds
    }
    for removal in ("mask", "delete", "hide"):
        expected = jx.beam_search(params, batch, removal=removal)
        assert expected.any() and (jx.beam_search(params, without_ids, removal=removal) == expected).all()
