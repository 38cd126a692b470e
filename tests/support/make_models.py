"""Builds the tests' tiny random models, offline and seeded: make_models.py DIR [NAME...].

For each model: NAME/ (the Hugging Face folder), NAME.pt (its bundle) and NAME.expected.json
(transformers' logits). tokenizers/ holds what the reference tokenizers make of many texts.
With names, only those models are built.
"""

import hashlib
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[1]


def fingerprint():
    digest = hashlib.sha256()
    for pattern in ("tests/support/*.py", "apps/export/**/*.py", "datasets/prose/*.txt"):
        for path in sorted(ROOT.glob(pattern)):
            digest.update(path.read_bytes())
    for package in ("torch", "transformers", "tokenizers", "sentencepiece"):
        digest.update(version(package).encode())
    return digest.hexdigest()


def build_models(folder, names=None):
    # Importing torch takes seconds, so it waits until there is work to do.
    sys.path.insert(0, str(ROOT / "apps" / "export"))
    from tiny_models import build
    from tiny_recipes import MODELS

    folder.mkdir(parents=True, exist_ok=True)
    for name in names or MODELS:
        shutil.rmtree(folder / name, ignore_errors=True)
        build(name, folder)


def build_all_if_stale(folder):
    stamp = folder / "stamp"
    wanted = fingerprint()
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    stamp.unlink(missing_ok=True)
    build_models(folder)
    from tokenizer_cases import write_cases

    write_cases(folder)
    stamp.write_text(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[2:]:
        build_models(Path(sys.argv[1]), sys.argv[2:])
    else:
        build_all_if_stale(Path(sys.argv[1]))
