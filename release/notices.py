"""Prints the licences of the crates that the binary is built from, which ask that they come with it."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

NAMES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")
TARGETS = ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu")


def main() -> None:
    users: dict[str, list[str]] = defaultdict(list)
    for crate in dependencies():
        for text in notices(crate):
            users[text].append(f"{crate['name']} {crate['version']}")
    print("Portcullis is built from these crates, under these terms.")
    for text, crates in users.items():
        print(f"\n{'=' * 80}\n{', '.join(crates)}\n{'=' * 80}\n\n{text}")


def dependencies() -> list[dict[str, Any]]:
    tree = ["cargo", "tree", "--locked", "--package=portcullis", "--edges=normal", "--prefix=none"]
    lines = subprocess.check_output([*tree, *(f"--target={it}" for it in TARGETS)], text=True)
    used = {tuple(line.split()[:2]) for line in lines.splitlines()}
    metadata = ["cargo", "metadata", "--locked", "--format-version=1"]
    platforms = [f"--filter-platform={it}" for it in TARGETS]
    crates = json.loads(subprocess.check_output([*metadata, *platforms]))["packages"]
    return [it for it in crates if it["source"] and (it["name"], f"v{it['version']}") in used]


def notices(crate: dict[str, Any]) -> list[str]:
    """Also those of a C library within it. A crate with no such file is named with its licence."""
    folder = Path(crate["manifest_path"]).parent
    files = sorted([*folder.glob("*"), *folder.glob("*/*")])
    found = [it for it in files if it.name.upper().startswith(NAMES) and it.is_file()]
    texts = [it.read_text(errors="replace").strip() for it in found if it.suffix != ".rs"]
    authors = ", ".join(crate["authors"]) or "its authors"
    return list(dict.fromkeys(texts)) or [f"By {authors}, under {crate['license']}."]


if __name__ == "__main__":
    main()
