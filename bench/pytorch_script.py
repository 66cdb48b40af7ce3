"""What `jaxplain explain TEXT` does, as one would write it in PyTorch: `python pytorch_script.py MODEL TEXT`."""

import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

name, text = sys.argv[1:]
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForSequenceClassification.from_pretrained(name, attn_implementation="eager")
batch = tokenizer(text, return_tensors="pt")
out = model(batch["input_ids"], output_attentions=True)
gradients = torch.autograd.grad(out.logits.max(), out.attentions)
scores = (torch.cat(out.attentions) * torch.cat(gradients).relu()).mean((0, 1, 2))
print(model.config.id2label[int(out.logits.argmax())], *zip(batch.tokens(), scores.tolist(), strict=True))
