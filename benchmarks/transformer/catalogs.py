"""Fine-tunes t5-small on real projects' PO files, and fills the strings that it was not given.

    pip install --no-deps --target FOLDER django wagtail sphinx
    python -m benchmarks.transformer.catalogs FOLDER {de,fr} [--steps N] [--table]

Each subfolder of FOLDER is a project. Up to 250 strings of each are held out, chosen by a hash. `--table` gives the
same pairs as JSON Lines, for a release that reads no catalogs.
"""

import argparse
import json
import subprocess
import tempfile
import zlib
from pathlib import Path

import pandas as pd
import sacrebleu
import yaml
from translate.storage import pypo

from benchmarks.embedding.quality import refit

LANGUAGES = {"de": "German", "fr": "French"}
HELD_OUT, JUDGED = 250, 60


def entries(project: Path, language: str) -> dict[str, pypo.pounit]:
    paths = sorted(project.glob(f"**/{language}/LC_MESSAGES/*.po"))
    units = (unit for path in paths for unit in pypo.pofile.parsefile(str(path)).unit_iter())
    return {str(unit.source): unit for unit in units if unit.istranslated()}


def pairs(units: list[pypo.pounit]) -> list[tuple[str, str]]:
    sides = (
        (unit.source.strings, unit.target.strings) if unit.hasplural() else ([unit.source], [unit.target])
        for unit in units
    )
    return [(str(source), str(target)) for own in sides for source, target in zip(*own, strict=False)]


def write(path: Path, units: list[pypo.pounit], language: str, blank: bool = False) -> str:
    if path.suffix == ".jsonl":
        pd.DataFrame(pairs(units), columns=["source", "target"]).to_json(path, orient="records", lines=True)
        return path.name
    store = pypo.pofile()
    store.updateheader(
        add=True, Language=language, Plural_Forms=f"nplurals=2; plural=n{'>' if language == 'fr' else '!='}1;"
    )
    for unit in (unit.copy() for unit in units):
        targets = ["", ""] if blank else list(map(str, getattr(unit.target, "strings", [unit.target])))[:2]
        unit.target = targets if unit.hasplural() else targets[0]
        store.addunit(unit)
    path.write_bytes(bytes(store))
    return path.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("projects", type=Path)
    parser.add_argument("language", choices=LANGUAGES)
    parser.add_argument("--steps", type=int, help="in place of five minutes")
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--keep")
    arguments = parser.parse_args()
    language, ending = arguments.language, ".jsonl" if arguments.table else ".po"
    projects = {path.name: own for path in sorted(arguments.projects.iterdir()) if (own := entries(path, language))}
    held = {name: sorted(own, key=lambda one: zlib.crc32(one.encode()))[:HELD_OUT] for name, own in projects.items()}
    hidden = set().union(*held.values())
    rest = {source: unit for own in projects.values() for source, unit in own.items() if source not in hidden}
    learnt = [rest[source] for source in sorted(rest, key=lambda one: zlib.adler32(one.encode()) % 997)]
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(arguments.keep or scratch)).mkdir(exist_ok=True)
        splits = {"eval": learnt[:JUDGED], "validation": learnt[JUDGED : 2 * JUDGED], "train": learnt[2 * JUDGED :]}
        data = {split: write(folder / f"{split}{ending}", units, language) for split, units in splits.items()}
        model = {"kind": "transformer", "pretrained": "google-t5/t5-small"}
        model |= {"prefix": f"translate English to {LANGUAGES[language]}:"}
        model |= {"steps": arguments.steps} if arguments.steps else {"max_minutes": 5}
        (job := folder / "job.yaml").write_text(yaml.safe_dump({"name": "job", "data": data, "model": model}))
        record = json.loads(refit("run", job, "--json"))
        print(f"{len(learnt):,} strings, {record['chosen']['steps']} steps, {record['status']}", flush=True)
        asked = list({source: projects[name][source] for name in held for source in held[name]}.values())
        write(folder / f"new{ending}", asked, language, blank=True)
        output = folder / f"filled{ending}"
        refit("predict", job, "--version", "1", "--input", folder / f"new{ending}", "--output", output)
        if arguments.table:
            found = list(pd.read_json(output, lines=True, dtype=False).translation)
        else:
            found = [target for _, target in pairs(list(pypo.pofile.parsefile(str(output)).unit_iter()))]
            checked = subprocess.run(
                ["msgfmt", "--check", "--use-fuzzy", "-o", "/dev/null", output], capture_output=True
            )
            print(f"msgfmt --check: exit {checked.returncode}")
        rows = pd.DataFrame(pairs(asked), columns=["source", "target"]).assign(found=found)
        parts = {
            name: rows[rows.source.isin([one for one, _ in pairs([projects[name][s] for s in held[name]])])]
            for name in held
        }
        for name, own in (parts | {"all": rows}).items():
            bleu = sacrebleu.corpus_bleu(list(own.found), [list(own.target)]).score
            print(f"| {name} | {len(own)} | {(own.found != '').mean():.1%} filled | BLEU {bleu:.1f} |")


if __name__ == "__main__":
    main()
