"""BiLRP and integrated Jacobians in PyTorch, as their papers compute them: a backward pass for each dimension."""

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface, AutoModel, AutoTokenizer
from transformers.masking_utils import eager_mask


def _constant_attention(module, query, key, value, attention_mask, scaling, **_):
    scores = scaling * query @ key.mT + (0 if attention_mask is None else attention_mask)
    return (scores.softmax(-1).detach() @ value).transpose(1, 2), None


AttentionInterface.register("constant", _constant_attention)
AttentionMaskInterface.register("constant", eager_mask)


def _constant_deviation(norm, inputs, _):
    centred = inputs[0] - inputs[0].mean(-1, keepdim=True)
    return (
        centred * (centred.square().mean(-1, keepdim=True) + norm.eps).rsqrt().detach() * norm.weight
        + norm.bias
    )


def _constant_slope(_, inputs, output):
    return inputs[0] * (output / (inputs[0] + 1e-9)).detach()


class MeanEmbedder:
    """A BERT with mean pooling and cosine similarity. Both texts share each pass."""

    def __init__(self, folder, conservative):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        attention = "constant" if conservative else "eager"
        self.model = (
            AutoModel.from_pretrained(folder, attn_implementation=attention).eval().requires_grad_(False)
        )
        for block in self.model.encoder.layer if conservative else ():
            block.intermediate.intermediate_act_fn.register_forward_hook(_constant_slope)
            for norm in (block.attention.output.LayerNorm, block.output.LayerNorm):
                norm.register_forward_hook(_constant_deviation)

    def _embeddings(self, batch, layer=0, x=None):
        """With `x` as the input of that block; and that input."""
        seen = []

        def substitute(_, inputs):
            seen.append((inputs[0] if x is None else x).detach().requires_grad_())
            return seen[0], *inputs[1:]

        with self.model.encoder.layer[layer].register_forward_pre_hook(substitute):
            states, mask = self.model(**batch).last_hidden_state, batch["attention_mask"][..., None]
        return (states * mask).sum(1) / mask.sum(1), seen[0]

    def _factors(self, batch, change, layer=0, x=None):
        embeddings, x = self._embeddings(batch, layer, x)
        gradients = (torch.autograd.grad(own, x, retain_graph=True)[0] for own in embeddings.sum(0))
        return torch.stack([(change * own).sum(-1) for own in gradients], -1)

    def _matrix(self, batch, factors):
        lengths = self._embeddings(batch)[0].detach().norm(dim=-1)
        a, b = (own[:size] for own, size in zip(factors, batch["attention_mask"].sum(-1), strict=True))
        return np.asarray(a @ b.T / lengths.prod())

    def bilrp(self, text, pair):
        batch = self.tokenizer([text, pair], padding=True, return_tensors="pt")
        return self._matrix(batch, self._factors(batch, self._embeddings(batch)[1].detach()))

    def integrated_jacobians(self, text, pair, layer, steps):
        batch = self.tokenizer(
            [text, pair], padding=True, return_tensors="pt", return_special_tokens_mask=True
        )
        ids = batch["input_ids"].where(batch.pop("special_tokens_mask") == 1, self.tokenizer.pad_token_id)
        x, start = (self._embeddings(own, layer)[1].detach() for own in (batch, {**batch, "input_ids": ids}))
        path = (start + step / steps * (x - start) for step in range(1, steps + 1))
        return self._matrix(
            batch, sum(self._factors(batch, x - start, layer, point) for point in path) / steps
        )
