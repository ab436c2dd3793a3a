"""The peer of pretrained.py. Reads a model's name and sources as JSON on stdin, and prints greedy translations."""

import json
import sys

import transformers

BATCH = 64

if __name__ == "__main__":
    job = json.load(sys.stdin)
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(job["model"])
    ordered, found = sorted(job["sources"], key=len), {}
    for start in range(0, len(ordered), BATCH):
        batch = ordered[start : start + BATCH]
        ids = model.generate(**tokenizer(batch, padding=True, return_tensors="pt"), num_beams=1, max_new_tokens=100)
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        found.update(zip(batch, texts, strict=True))
    print(json.dumps({"version": transformers.__version__, "translations": [found[each] for each in job["sources"]]}))
