"""Generation and ContextCite in batched PyTorch, with fused attention and logits for the response alone."""

import numpy as np
import torch
from sklearn.linear_model import Lasso
from transformers import AutoModelForCausalLM, AutoTokenizer

torch.set_flush_denormal(True)


class Writer:
    def __init__(self, folder, batch_size=8):
        self.device, self.batch_size = "cuda" if torch.cuda.is_available() else "cpu", batch_size
        self.tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(self.device).eval()

    def prompt(self, question, context):
        turn = f"Context: {context}\n\nQuery: {question}"
        if not self.tokenizer.chat_template:
            return self.tokenizer(turn)["input_ids"]
        return self.tokenizer.apply_chat_template(
            [{"role": "user", "content": turn}], add_generation_prompt=True
        )["input_ids"]

    def _batches(self, rows):
        order = np.argsort([len(row) for row in rows], stable=True)
        for first in range(0, len(rows), self.batch_size):
            members = order[first : first + self.batch_size]
            yield (
                members,
                self.tokenizer.pad({"input_ids": [rows[own] for own in members]}, return_tensors="pt").to(
                    self.device
                ),
            )

    @torch.inference_mode()
    def generate(self, questions, contexts, most):
        responses = {}
        for members, batch in self._batches(list(map(self.prompt, questions, contexts))):
            written = self.model.generate(**batch, max_new_tokens=most, do_sample=False)[
                :, batch["input_ids"].shape[1] :
            ]
            responses |= zip(
                members, self.tokenizer.batch_decode(written, skip_special_tokens=True), strict=True
            )
        return [responses[number] for number in range(len(questions))]

    @torch.inference_mode()
    def log_probabilities(self, question, contexts, response):
        """Of each of the response's tokens, after each context."""
        ids = self.tokenizer(response, add_special_tokens=False)["input_ids"]
        found = np.empty((len(contexts), len(ids)))
        for members, batch in self._batches([self.prompt(question, own) + ids[:-1] for own in contexts]):
            positions = (batch["attention_mask"].cumsum(-1) - 1).clamp(min=0)
            logits = self.model(
                **batch, position_ids=positions, logits_to_keep=len(ids), use_cache=False
            ).logits
            found[members] = logits.double().log_softmax(-1)[:, range(len(ids)), ids].cpu()
        return found

    def context_cite(self, question, context, spans, response):
        """For the whole response. Each source owns the separator before it."""
        starts = [0, *(end for _, end in spans[:-1])]
        pieces = [context[start:end] for start, (_, end) in zip(starts, spans, strict=True)]
        kept = np.array(
            [
                np.random.RandomState(seed).choice([False, True], len(spans), p=[0.5, 0.5])
                for seed in range(64)
            ]
        )
        contexts = [
            "".join(piece for piece, stays in zip(pieces, own, strict=True) if stays).lstrip() for own in kept
        ]
        found = self.log_probabilities(question, contexts, response)
        total, terms, deviations = found.sum(-1), found.shape[-1], kept.std(0)
        log_odds = total - np.log(-np.expm1(total))
        return (
            terms * Lasso(0.01).fit((kept - kept.mean(0)) / deviations, log_odds / terms).coef_ / deviations
        )
