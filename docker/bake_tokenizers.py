"""Fills the image's tokenizer caches: bake_tokenizers.py CACHES LINKS 'HUB NAMES' 'TIKTOKEN ENCODINGS'."""

import os
import sys
from collections.abc import Callable
from pathlib import Path


def from_hub(name: str, links: Path) -> None:
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # In the working directory the name is then a folder too, which loads without asking the hub for a newer version.
    (snapshot,) = Path(os.environ["HF_HUB_CACHE"], f"models--{name.replace('/', '--')}", "snapshots").iterdir()
    if not (links / name).exists():
        (links / name).parent.mkdir(exist_ok=True)
        (links / name).symlink_to(snapshot)


def from_tiktoken(name: str) -> None:
    import tiktoken

    tiktoken.get_encoding(name)


def bake(names: str, load: Callable[[str], None], fix: str) -> None:
    for name in names.replace(",", " ").split():
        try:
            load(name)
        except Exception as error:  # the libraries raise every kind
            reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
            sys.exit(f"error: Cannot bake in {name} ({reason}). {fix}")


def main(folder: str, links: str, hub_names: str, encodings: str) -> None:
    caches = {"HF_HUB_CACHE": Path(folder, "huggingface"), "TIKTOKEN_CACHE_DIR": Path(folder, "tiktoken")}
    for variable, cache in caches.items():
        cache.mkdir(parents=True, exist_ok=True)
        os.environ[variable] = str(cache)
    os.environ["TRANSFORMERS_VERBOSITY"] = "error"
    Path(links).mkdir(exist_ok=True)
    gated = "Check HF_TOKENIZERS; for a gated one, add --secret id=hf_token,env=HF_TOKEN."
    bake(hub_names, lambda name: from_hub(name, Path(links)), gated)
    bake(encodings, from_tiktoken, "Check TIKTOKEN_ENCODINGS, or bake in none with --build-arg TIKTOKEN_ENCODINGS=.")
    # Whichever user runs the container may add tokenizers to the caches.
    for path in [*Path(folder).rglob("*"), *Path(links).iterdir()]:
        path.chmod(0o777 if path.is_dir() else 0o666)


if __name__ == "__main__":
    main(*sys.argv[1:])
