"""The figures of patching.md."""

from bench.common import RESULTS, recorded, table

_ROLES = {"9.9": "Name mover", "9.6": "Name mover", "10.7": "Negative", "11.10": "Negative"}


def patching():
    found = recorded(RESULTS / "patching.json")
    own, times, edges = found["circuit"], found["speed"]["seconds"], found["edges_speed"]["seconds"]
    rows = [
        (name, _ROLES[name], f"{own['direct'][name]:+.2f}", f"{effect:+.2f}", rank)
        for name, (rank, effect) in own["heads"].items()
    ]
    correlations = ", ".join(f"{value:.3f} for `{name}`" for name, value in own["correlations"].items())
    size, kept, random = (values[-1] for values in own["curve"].values())
    return (
        "On GPT-2, 50 prompts like the one above were patched from copies with three other names. "
        "These are four heads that Wang et al. (2022) name, with their exact mean effects. "
        "The paper's roles go by the direct effect, which is that of the head's edge to the logits. "
        "Patching the whole head also lets later heads react, and for 9.6 they more than make up for it.\n\n"
        f"{table(('Head', 'Published role', 'Direct effect', 'Effect', 'Its rank of 144, by size'), rows)}\n\n"
        f"Over all heads, the correlation with exact patching is {correlations}. "
        f"The {size} strongest heads have a faithfulness of {kept:.2f}, and as many random ones {random:.2f}.\n\n"
        f"On two cores and after compiling, exact patching of all heads for {found['speed']['prompts']} prompts took "
        f"{times['jaxplain']:.1f} s. Batched PyTorch hooks took {times['hooks']:.1f} s, and TransformerLens "
        f"{times['transformer_lens']:.1f} s. "
        f"The gradient's effects of all 32,491 edges took as long as {edges['edges'] / edges['forward']:.2f} forward "
        "passes that make only the last token's logits."
    )


TABLES = (patching,)
