"""Decoding Layer Saliency in Transformers: the hiding and revealing games, and token overlap."""

from itertools import combinations

from bench.papers.study import ROBERTA, Study

GAMES = {"revealing": "revealing_game", "hiding": "hiding_game"}
BASELINES = {
    "sst2": {
        "Simple": "simple_gradient",
        "Smooth": "smooth_grad",
        "Integrated": "integrated_gradients:baseline=zero,steps=10,rule=left,"
        "wrt=word_embedding,objective=loss,normalize=true",
    },
    "ag_news": {
        "Occlusion": "occlusion",
        "Integrated": "integrated_gradients",
        "GradientShap": "gradient_shap",
        "LIME": "lime",
        "GradxAct": "gradient_x_input",
        "DeepLiftShap": "deep_lift_shap",
    },
}
BEST_OF_TWELVE = {"sst2": 7, "ag_news": 6}  # the paper's best layers


def shared_tokens(results):
    """The tokens that are on two classes' lists."""
    rows = []
    for method, own in results.items():
        pairs = combinations(own["overlap"]["top_tokens"], 2)
        rows.append({"method": method, "shared": list({t: 0 for a, b in pairs for t in a if t in b})})
    return {"rows": rows}


def run(study, name):
    explainer = study.classifier(name)
    layer = round(BEST_OF_TWELVE[name] * explainer.params.config.layers / 12)
    own = {"Grad-CAM": "layer_grad_cam:layer=0", "Decoded": f"decoded_grad_cam:layer={layer}"}
    columns = study.headline_texts(name)
    study.evaluate(name, explainer, columns, own | BASELINES[name], GAMES, compare_to="Decoded")
    layers = {"Decoded": "decoded_grad_cam:layer=all", "Grad-CAM": "layer_grad_cam:layer=all"}
    study.evaluate(f"{name}/layers", explainer, study.texts(name), layers, GAMES)
    if name == "ag_news":
        shapley = own | {"Shapley": "shapley_sampling"}
        study.evaluate(
            "ag_news/shapley", explainer, study.texts(name, 50), shapley, GAMES, compare_to="Decoded"
        )
    overlap = {"overlap": ("token_overlap", {"corpus": study.training_texts(name)["texts"]})}
    step = study.evaluate(f"{name}/overlap", explainer, columns, own, overlap, compare_to="Decoded")
    study.step(f"{name}/shared", lambda: shared_tokens(step["results"]))


def main(arguments=None):
    study = Study("decoded_grad_cam", __doc__, ["sst2", "ag_news"], arguments, base=ROBERTA)
    for name in study.sets:
        run(study, name)


if __name__ == "__main__":
    main()
