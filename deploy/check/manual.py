"""The docs' commands, run as they are written."""

import re

from deploy.check.harness import PROJECT, require, run


def shell_blocks(page: str) -> list[str]:
    path = PROJECT / "docs" / page
    require(path.is_file(), f"there is no docs/{page}")
    return re.findall(r"^ *```sh\n(.*?)^ *```$", path.read_text(), re.MULTILINE | re.DOTALL)


def block_with(words: str) -> str:
    blocks = [block for block in shell_blocks("deployment.md") if words in block]
    require(len(blocks) == 1, f"docs/deployment.md has {len(blocks)} blocks with `{words}`")
    return blocks[0]


def follow(words: str, prelude: str = "") -> str:
    """Run the one block of docs/deployment.md that has these words."""
    return run("bash", "-e", "-o", "pipefail", "-c", f"{prelude}\n{block_with(words)}")
