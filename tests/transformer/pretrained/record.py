"""Writes small random models beside this file, each with what `transformers` makes of some sentences.

Run it with an interpreter that has torch, transformers and sentencepiece. Each model is stored in another way.
"""

import io
import json
from pathlib import Path

import sentencepiece
import torch
import transformers

SOURCES = ["one two three", "six", "four five six one two three four five six one two", "three one"]
TARGETS = ["Eins zwei drei", "sechs", "vier Fünf sechs Eins zwei drei vier Fünf sechs Eins zwei", "drei Eins"]
EXTRA_LENGTH = 4


def subwords(sentences, **ids):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        vocab_size=40,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        **ids,
    )
    return model.getvalue()


def t5(folder, **settings):
    (folder / "spiece.model").write_bytes(subwords(SOURCES + TARGETS, pad_id=0, eos_id=1, unk_id=2, bos_id=-1))
    tokenizer = transformers.T5Tokenizer(str(folder / "spiece.model"), extra_ids=0)
    sizes = {"d_model": 12, "d_kv": 4, "num_heads": 2, "d_ff": 8, "num_layers": 2, "decoder_start_token_id": 0}
    distances = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 16}
    config = transformers.T5Config(len(tokenizer), **sizes, **distances, **settings)
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def marian(folder):
    pieces = []
    for side, sentences in ("source", SOURCES), ("target", TARGETS):
        (folder / f"{side}.spm").write_bytes(model := subwords(sentences))
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces += processor.id_to_piece(list(range(3, len(processor))))
    ids = {piece: id_ for id_, piece in enumerate(["</s>", "<unk>", ">>deu<<", ">>nld<<", *sorted({*pieces}), "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    tokenizer = transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 8}
    config = transformers.MarianConfig(
        len(ids),
        d_model=12,
        max_position_embeddings=128,
        activation_function="swish",
        scale_embedding=True,
        pad_token_id=ids["<pad>"],
        decoder_start_token_id=ids["<pad>"],
        forced_eos_token_id=None,
        **{f"{stack}_{key}": size for stack in ("encoder", "decoder") for key, size in sizes.items()},
    )
    return tokenizer, transformers.MarianMTModel(config)


@torch.no_grad()
def record(name, build, prefix, **settings):
    (folder := Path(__file__).with_name(name)).mkdir(exist_ok=True)
    torch.manual_seed(0)
    tokenizer, model = build(folder, **settings)
    for key, weight in model.eval().state_dict().items():
        if "embed_positions" not in key:  # gains and biases start as constants, which would hide a mix-up
            weight += 0.3 * torch.randn_like(weight)
    # A few steps, so that what it writes depends on the source and ends.
    batch = tokenizer(
        [f"{prefix} {source}" for source in SOURCES], text_target=TARGETS, padding=True, return_tensors="pt"
    )
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 0.02)
    with torch.enable_grad():
        for _ in range(40):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
    if name == "t5":
        model.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
    else:
        model.config.save_pretrained(folder)
        weights = {key: weight for key, weight in model.state_dict().items() if "embed_positions" not in key}
        torch.save(weights, folder / "pytorch_model.bin", _use_new_zipfile_serialization=name != "marian")

    expected = []
    for source, target in zip(SOURCES, TARGETS, strict=True):
        inputs = tokenizer([f"{prefix} {source}"], text_target=[target], return_tensors="pt")
        labels = inputs.pop("labels")
        log_probabilities = model(**inputs, labels=labels).logits.log_softmax(-1).gather(2, labels[..., None])
        never = [tokenizer.pad_token_id, tokenizer.unk_token_id]
        greedy = model.generate(
            **inputs, max_new_tokens=inputs["input_ids"].shape[1] + EXTRA_LENGTH, suppress_tokens=never
        )
        expected.append(
            {
                "source": source,
                "target": target,
                "log_probabilities": [round(value, 5) for value in log_probabilities.ravel().tolist()],
                "greedy": " ".join(tokenizer.convert_ids_to_tokens(greedy[0, 1:].tolist())),
            }
        )
    about = {"transformers": transformers.__version__, "prefix": prefix, "extra_length": EXTRA_LENGTH}
    (folder / "expected.json").write_text(json.dumps(about | {"sentences": expected}, ensure_ascii=False))


if __name__ == "__main__":
    record("t5", t5, "two")
    record("t5-v1.1", t5, "", feed_forward_proj="gated-gelu", tie_word_embeddings=False, num_decoder_layers=1)
    record("marian", marian, ">>deu<<")
