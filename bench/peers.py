"""The same jobs in PyTorch: as the papers' code runs them, and tuned."""

from collections import defaultdict

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.modernbert.modeling_modernbert import apply_rotary_pos_emb

# XLA does the same. Without it, the tiny gradients of a confident model slow PyTorch down on a CPU.
torch.set_flush_denormal(True)


def _attend(parts, heads, visible, probe, rotation=None):
    """A compiled graph gives gradients only to its inputs, so attention gets a probe. Without one it is fused."""
    query, key, value = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    if rotation:
        query, key = apply_rotary_pos_emb(query, key, *rotation)
    if probe is None:
        attention, context = (
            None,
            torch.nn.functional.scaled_dot_product_attention(query, key, value, visible),
        )
    else:
        scores = (query @ key.mT * query.shape[-1] ** -0.5).masked_fill(~visible, -torch.inf)
        attention = scores.softmax(-1) + probe
        context = attention @ value
    return context.transpose(1, 2).flatten(2), attention


def _bert_block(layer, x, visible, probe):
    own = layer.attention.self
    context, attention = _attend(
        (own.query(x), own.key(x), own.value(x)), own.num_attention_heads, visible, probe
    )
    x = layer.attention.output(context, x)
    return layer.output(layer.intermediate(x), x), attention


def _gpt2_block(layer, x, visible, probe):
    context, attention = _attend(
        layer.attn.c_attn(layer.ln_1(x)).chunk(3, -1), layer.attn.num_heads, visible, probe
    )
    x = x + layer.attn.c_proj(context)
    return x + layer.mlp(layer.ln_2(x)), attention


def _modernbert_block(layer, x, visible, probe, rotation):
    parts = layer.attn.Wqkv(layer.attn_norm(x)).chunk(3, -1)
    context, attention = _attend(parts, layer.config.num_attention_heads, visible, probe, rotation)
    x = x + layer.attn.Wo(context)
    return x + layer.mlp(layer.mlp_norm(x)), attention


_BLOCKS = {"gpt2": _gpt2_block, "modernbert": _modernbert_block}


class Peer:
    """Tuned: sorted batches, frozen weights, fused attention where none is read, and perhaps `torch.compile`."""

    def __init__(self, folder, dtype="float32", tuned=True, batch_size=16, max_length=None):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSequenceClassification.from_pretrained(
            folder, attn_implementation="eager", dtype=getattr(torch, dtype)
        )
        self.model.to(self.device).eval().requires_grad_(not tuned)
        self.tuned, self.batch_size = tuned, batch_size if tuned else 1
        self._is_decoder = self.model.config.model_type == "gpt2"
        self._max_length = max_length or self.model.config.max_position_embeddings
        self.compiled = False
        self._block = torch.compile(_BLOCKS.get(self.model.config.model_type, _bert_block), dynamic=True)

    def _through_modernbert(self, ids, mask, probes):
        body, places, attentions = self.model.base_model, torch.arange(ids.shape[1], device=self.device), []
        x, everywhere = body.embeddings(ids).requires_grad_(probes[0] is not None), mask.bool()[:, None, None]
        nearby = (abs(places - places[:, None]) <= body.config.sliding_window) & (everywhere | ~everywhere.mT)
        for layer, probe in zip(body.layers, probes, strict=True):
            visible = everywhere if layer.attention_type == "full_attention" else nearby
            rotation = body.rotary_emb(x, places[None], layer.attention_type)
            x, attention = self._block(layer, x, visible, probe, rotation)
            attentions.append(attention)
        pooled = (body.final_norm(x) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.model.classifier(self.model.head(pooled)), attentions

    def _through_compiled_blocks(self, ids, mask, probes):
        if self.model.config.model_type == "modernbert":
            return self._through_modernbert(ids, mask, probes)
        body, visible, attentions = self.model.base_model, mask.bool()[:, None, None], []
        if self._is_decoder:
            places = torch.arange(ids.shape[1], device=self.device)
            x, layers, visible = (
                body.wte(ids) + body.wpe(places),
                body.h,
                visible & (places <= places[:, None]),
            )
        else:
            x, layers = body.embeddings(ids), body.encoder.layer
        x.requires_grad_(probes[0] is not None)
        for layer, probe in zip(layers, probes, strict=True):
            x, attention = self._block(layer, x, visible, probe)
            attentions.append(attention)
        if self._is_decoder:
            return self.model.score(body.ln_f(x[torch.arange(len(x)), mask.sum(-1) - 1])), attentions
        return self.model.classifier(body.pooler(x)), attentions

    def _compiled_passes(self, ids, mask):
        config, (count, width) = self.model.config, ids.shape
        shape, like = (
            (count, config.num_attention_heads, width, width),
            {"dtype": self.model.dtype, "device": self.device},
        )
        probes = [torch.zeros(shape, **like, requires_grad=True) for _ in range(config.num_hidden_layers)]
        logits, attentions = self._through_compiled_blocks(ids, mask, probes)
        return [own.detach() for own in attentions], torch.autograd.grad(logits.max(-1).values.sum(), probes)

    def encode(self, texts):
        return self.tokenizer(texts, truncation=True, max_length=self._max_length)["input_ids"]

    def batches(self, rows):
        order = sorted(range(len(rows)), key=lambda row: len(rows[row])) if self.tuned else range(len(rows))
        for first in range(0, len(rows), self.batch_size):
            members = list(order[first : first + self.batch_size])
            ids, mask = np.zeros((2, len(members), max(len(rows[row]) for row in members)), np.int64)
            for place, row in enumerate(members):
                ids[place, : len(rows[row])], mask[place, : len(rows[row])] = rows[row], 1
            yield members, torch.from_numpy(ids).to(self.device), torch.from_numpy(mask).to(self.device)

    def passes(self, ids, mask, hidden=False):
        """Attention and the blocks' inputs, then their gradients for the predicted class."""
        if self.compiled and not hidden:
            return self._compiled_passes(ids, mask)
        embeddings = self.model.get_input_embeddings()(ids).requires_grad_()
        out = self.model(
            inputs_embeds=embeddings, attention_mask=mask, output_attentions=True, output_hidden_states=hidden
        )
        tensors, explained = (
            [*out.attentions, *(out.hidden_states[:-1] if hidden else ())],
            out.logits.max(-1).values.sum(),
        )
        if self.tuned:
            gradients = torch.autograd.grad(explained, tensors)
        else:
            for tensor in tensors:
                tensor.retain_grad()
            self.model.zero_grad()
            explained.backward()
            gradients = [tensor.grad for tensor in tensors]
        return [tensor.detach() for tensor in tensors], gradients

    def gradsam(self, texts):
        rows, scores = self.encode(texts), {}
        for members, ids, mask in self.batches(rows):
            found = gradsam(*self.passes(ids, mask), mask).cpu().numpy()
            scores |= {row: own[: len(rows[row])] for row, own in zip(members, found, strict=True)}
        return [scores[row] for row in range(len(rows))]

    def fused_passes(self, texts):
        """A forward and a backward pass with fused attention. They give no scores, and are the time to approach."""
        self.model.set_attn_implementation("sdpa")
        for _, ids, mask in self.batches(self.encode(texts)):
            embeddings = self.model.get_input_embeddings()(ids).requires_grad_()
            logits = self.model(inputs_embeds=embeddings, attention_mask=None if mask.all() else mask).logits
            torch.autograd.grad(logits.max(-1).values.sum(), embeddings)[0].sum().item()
        self.model.set_attn_implementation("eager")

    def eight_methods(self, rows):
        """One forward and one backward pass serve all eight."""
        scores = defaultdict(dict)
        for members, ids, mask in self.batches(rows):
            tensors, gradients = ([x.float() for x in own] for own in self.passes(ids, mask, hidden=True))
            layers = len(tensors) // 2
            a, g = tensors[:layers], gradients[:layers]
            cats = torch.stack(
                [(h * d).sum(-1) for h, d in zip(tensors[layers:], gradients[layers:], strict=True)]
            )
            received = torch.stack([(x.mean(1) * mask[..., None]).sum(1) for x in a]) / mask.sum(
                -1, keepdim=True
            )
            found = {
                "gradsam": gradsam(a, g, mask),
                "attcat": (cats * received).sum(0),
                "cat": cats.sum(0),
                "raw_attention": a[-1].mean(1)[:, 0],
                "attention_rollout": _roll([x.mean(1) for x in a]) / 2**layers,
                "attention_gradient": g[-1].mean(1)[:, 0],
                "attention_x_gradient": sum((x * y).mean(1)[:, 0] for x, y in zip(a, g, strict=True)),
                "generic_attention": _roll([(x * y).relu().mean(1) for x, y in zip(a, g, strict=True)]),
            }
            for method, values in found.items():
                scores[method] |= {
                    row: own[: len(rows[row])] for row, own in zip(members, values.cpu().numpy(), strict=True)
                }
        return scores

    def log_probabilities(self, rows):
        self.model.set_attn_implementation("sdpa" if self.tuned else "eager")
        found = np.zeros((len(rows), self.model.config.num_labels))
        with torch.inference_mode():
            for members, ids, mask in self.batches(rows):
                if self.compiled:
                    logits, _ = self._through_compiled_blocks(
                        ids, mask, [None] * self.model.config.num_hidden_layers
                    )
                else:
                    logits = self.model(ids, attention_mask=mask).logits
                found[members] = logits.double().log_softmax(-1).cpu().numpy()
        self.model.set_attn_implementation("eager")
        return found

    def evaluate(self, texts):
        """{method: {"aopc", "log_odds"}}, with twenty forward passes for each text and method."""
        rows = self.encode(texts)
        scores, changed = self.eight_methods(rows), []
        for method in scores:
            for row, ids in enumerate(rows):
                order = 1 + np.argsort(-scores[method][row][1:-1], kind="stable")
                for step in range(1, 11):
                    gone = set(order[: -(-step * len(order) // 10)].tolist())
                    changed.append([token for place, token in enumerate(ids) if place not in gone])
                    changed.append(
                        [
                            self.tokenizer.pad_token_id if place in gone else token
                            for place, token in enumerate(ids)
                        ]
                    )
        intact = self.log_probabilities(rows)
        after = self.log_probabilities(changed).reshape(len(scores), len(rows), 10, 2, -1)
        after = np.take_along_axis(after, intact.argmax(-1)[None, :, None, None, None], -1)[..., 0]
        before = intact.max(-1)[:, None]
        return {
            method: {
                "aopc": (np.exp(before) - np.exp(own[..., 0])).mean(),
                "log_odds": (own[..., 1] - before).mean(),
            }
            for method, own in zip(scores, after, strict=True)
        }

    def integrated_gradients(self, texts, steps, rows_at_once):
        from captum.attr import LayerIntegratedGradients

        self.model.set_attn_implementation("sdpa")
        method = LayerIntegratedGradients(
            lambda ids, mask: self.model(ids, attention_mask=mask).logits, self.model.base_model.embeddings
        )
        rows, scores = self.encode(texts), {}
        frame = torch.tensor([self.tokenizer.cls_token_id, self.tokenizer.sep_token_id], device=self.device)
        for members, ids, mask in self.batches(rows):
            with torch.no_grad():
                target = self.model(ids, attention_mask=mask).logits.argmax(-1)
            baseline = torch.where(torch.isin(ids, frame), ids, self.tokenizer.pad_token_id)
            found = method.attribute(ids, baseline, target, (mask,), steps, internal_batch_size=rows_at_once)
            scores |= {
                row: own[: len(rows[row])]
                for row, own in zip(members, found.sum(-1).detach().cpu().numpy(), strict=True)
            }
        self.model.set_attn_implementation("eager")
        return [scores[row] for row in range(len(rows))]

    def interpreto_saliency(self, texts):
        """The sum over features of |word embedding × gradient|."""
        from interpreto import Granularity, Saliency

        order = sorted(range(len(texts)), key=lambda row: len(texts[row]))
        method = Saliency(
            self.model, self.tokenizer, batch_size=self.batch_size, granularity=Granularity.ALL_TOKENS
        )
        found = dict(zip(order, method.explain([texts[row] for row in order]), strict=True))
        return [
            self.model.config.hidden_size * found[row].attributions[0].cpu().numpy()
            for row in range(len(texts))
        ]

    def penalty_step(self, texts, labels, avoided):
        """A function that makes one AdamW step on cross-entropy plus the share of Grad-SAM on some ids."""
        self.model.requires_grad_(True)
        optimizer = torch.optim.AdamW(self.model.parameters(), 1e-8, weight_decay=0.01, fused=True)
        batches, labels = list(self.batches(self.encode(texts))), torch.tensor(labels, device=self.device)
        frame = torch.tensor([self.tokenizer.cls_token_id, self.tokenizer.sep_token_id], device=self.device)

        def step(dropout=True):
            optimizer.zero_grad()
            total = 0.0
            for members, ids, mask in batches:
                out = self.model.eval()(ids, attention_mask=mask, output_attentions=True)
                gold = out.logits.gather(1, labels[members, None]).sum()
                gradients = torch.autograd.grad(gold, out.attentions, create_graph=True)
                sizes = gradsam(out.attentions, gradients, mask) * mask * ~torch.isin(ids, frame)
                shares = (sizes * torch.isin(ids, torch.tensor(avoided, device=self.device))).sum(-1) / (
                    sizes.sum(-1) + 1e-12
                )
                logits = self.model.train(dropout)(ids, attention_mask=mask).logits
                loss = (
                    torch.nn.functional.cross_entropy(logits, labels[members], reduction="sum") + shares.sum()
                )
                (loss / len(texts)).backward()
                total += loss.item() / len(texts)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            optimizer.step()
            return total

        return step


def gradsam(attentions, gradients, mask):
    maps = sum((a * g.relu()).sum(1, dtype=torch.float32) for a, g in zip(attentions, gradients, strict=True))
    return (maps * mask[..., None]).sum(1) / (
        len(attentions) * attentions[0].shape[1] * mask.sum(-1, keepdim=True)
    )


def _roll(matrices):
    vector = torch.zeros_like(matrices[0][:, :1])
    vector[..., 0] = 1
    for matrix in reversed(matrices):
        vector = vector + vector @ matrix
    return vector[:, 0]
