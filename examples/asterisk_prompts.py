"""Print a manifest of Asterisk's prompts: asterisk_prompts.py TRANSCRIPTS.txt.gz AUDIO_DIRECTORY"""

import gzip
import json
import re
import sys
from pathlib import Path

import soundfile

MAX_SECONDS = 60
# Bracketed text describes a sound, and the "spy-" prompts are protocol names in English.
EXCLUDED_LINE = re.compile(r"^spy-|^silence|[][(<]")


def print_manifest(transcripts: Path, directory: Path) -> None:
    with gzip.open(transcripts, "rt", encoding="utf-8-sig") as lines:
        for line in lines:
            name, _, text = line.strip().partition(": ")
            path = directory.absolute() / f"{name}.wav"
            is_usable = text and not EXCLUDED_LINE.search(line) and path.exists()
            if is_usable and soundfile.info(path).duration < MAX_SECONDS:
                row = {"audio_filepath": str(path), "text": text, "speaker": directory.name}
                print(json.dumps({"id": name} | row))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print_manifest(*map(Path, sys.argv[1:]))
