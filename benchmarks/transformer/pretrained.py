"""Greedy translations of Multi30k's validation set by an untouched pretrained model, beside `transformers`'.

python -m benchmarks.transformer.pretrained --torch-python PYTHON
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import real_data
from benchmarks.transformer.speed import read_pairs
from refit_models.transformer import TransformerConfig
from refit_models.transformer.pretrained import load_pretrained


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    real_data.add_option(parser)
    parser.add_argument("--torch-python", default=sys.executable, help="an interpreter that has transformers")
    parser.add_argument("--pretrained", default="google-t5/t5-small")
    parser.add_argument("--prefix", default="translate English to German:")
    arguments = parser.parse_args()
    sources = read_pairs(arguments.data, "val")["source"].to_pylist()
    config = TransformerConfig(pretrained=arguments.pretrained, prefix=arguments.prefix, beam_size=1)
    ours = load_pretrained(config).translate(sources)

    job = {"model": config.pretrained, "sources": [f"{config.prefix} {source}" for source in sources]}
    command = [arguments.torch_python, "-W", "ignore", Path(__file__).with_name("transformers_peer.py")]
    peer = json.loads(subprocess.check_output(command, input=json.dumps(job), text=True))
    differing = [row for row in zip(sources, ours, peer["translations"], strict=True) if row[1] != row[2]]
    for row in differing:
        print(*row, "", sep="\n")
    same = len(sources) - len(differing)
    print(f"transformers {peer['version']} gives the same translation for {same:,} of {len(sources):,} sentences")


if __name__ == "__main__":
    main()
