"""Text with no structure but a title. Under an index's first rules, Markdown is read like this too."""

import re
from pathlib import Path

from rerankd.inputs.lines import format_of

_FRONT_MATTER = re.compile(r"---\n.*?\n---\n", re.DOTALL)


def title_and_text(path: Path, text: str) -> tuple[str, str]:
    """The first heading, else the file's name. A heading that opens the file is not repeated in the text."""
    text = text.strip()
    front_matter = _FRONT_MATTER.match(text)
    lines = text[front_matter.end() if front_matter else 0 :].split("\n")
    if format_of(path) == ".txt":
        lines = lines[:2]  # further down, a # is as likely a comment or a list mark
    in_code = False
    for position, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True)):
        if line.lstrip().startswith(("```", "~~~")):
            in_code = not in_code
        hashes = re.match(r"#{1,6}[ \t]+(?=\S)", line)
        if not in_code and (hashes or (line.strip() and re.fullmatch(r"={3,}\s*", below))):
            title = re.sub(r"\s#+$", "", line[hashes.end() if hashes else 0 :].strip()).strip()
            if position == 0 and not front_matter:
                text = "\n".join(text.split("\n")[1 if hashes else 2 :]).strip()
            return title, text
    return name_of(path), text


def name_of(path: Path) -> str:
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem
