"""The same jobs in PyTorch: as the papers' code runs them, and tuned."""

from collections import defaultdict

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

# XLA does the same. Without it, the tiny gradients of a confident model slow PyTorch down on a CPU.
torch.set_flush_denormal(True)


class Peer:
    """Tuned: sorted batches, frozen weights, and fused attention where no attention is read."""

    def __init__(self, folder, dtype="float32", tuned=True, batch_size=16):
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSequenceClassification.from_pretrained(
            folder, attn_implementation="eager", dtype=getattr(torch, dtype)
        )
        self.model.to(self.device).eval().requires_grad_(not tuned)
        self.tuned, self.batch_size = tuned, batch_size if tuned else 1

    def encode(self, texts):
        return self.tokenizer(texts, truncation=True, max_length=512)["input_ids"]

    def batches(self, rows):
        order = sorted(range(len(rows)), key=lambda row: len(rows[row])) if self.tuned else range(len(rows))
        for first in range(0, len(rows), self.batch_size):
            members = list(order[first : first + self.batch_size])
            ids = torch.zeros(len(members), max(len(rows[row]) for row in members), dtype=torch.long)
            mask = torch.zeros_like(ids)
            for place, row in enumerate(members):
                ids[place, : len(rows[row])], mask[place, : len(rows[row])] = torch.tensor(rows[row]), 1
            yield members, ids.to(self.device), mask.to(self.device)

    def passes(self, ids, mask, hidden=False):
        """Attention and the blocks' inputs, then their gradients for the predicted class."""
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
                found[members] = (
                    self.model(ids, attention_mask=mask).logits.double().log_softmax(-1).cpu().numpy()
                )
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
