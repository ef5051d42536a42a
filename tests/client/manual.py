"""The examples in docs/reference/client.md, so that the tests run what a reader copies."""

import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/reference/client.md").read_text()


def example(language, holding):
    [found] = [code for code in re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL) if holding in code]
    return found
