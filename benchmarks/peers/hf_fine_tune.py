"""Fine-tunes a Hugging Face model in a bare PyTorch loop, and prints the target tokens of each update.

With batches that are sorted by length, it is faster than transformers' Trainer.
Its argument is a JSON object with those of `main`.
"""

import itertools
import json
import sys

import torch
from batching import padded, read_lines, sorted_batches
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

IGNORED_LABEL = -100


def main(name, source, target, prefix, batch_size, lora_rank, mode):
    """`mode` is plain, compiled or bfloat16."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    if lora_rank:
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=lora_rank, target_modules="all-linear"))
    encoded = tokenizer([prefix + line for line in read_lines(source)], text_target=read_lines(target))
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 3e-4, fused=True)
    model.train()
    step = torch.compile(model, dynamic=True) if mode == "compiled" else model
    for batch in itertools.cycle(sorted_batches(encoded["input_ids"], encoded["labels"], batch_size)):
        sources, targets = zip(*batch, strict=True)
        ids, labels = padded(sources, tokenizer.pad_token_id), padded(targets, IGNORED_LABEL)
        with torch.autocast("cpu", enabled=mode == "bfloat16"):
            loss = step(input_ids=ids, attention_mask=ids != tokenizer.pad_token_id, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"update {sum(map(len, targets))}", flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
