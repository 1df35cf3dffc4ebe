"""Helpers for tests of text and of users' own jobs."""

import json
import os
import random
import subprocess
import textwrap
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support import PROJECT, joined

EXAMPLES = PROJECT / "examples"
WORD_COUNT = EXAMPLES / "word_count.py"
both_schemes = pytest.mark.parametrize("scheme", ["coded", "plain"])


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return path


def job(methods, imports=""):
    """A file with one job, whose class begins on line 3."""
    body = textwrap.indent(textwrap.dedent(methods).strip("\n"), "    ")
    return write("job.py", f"import hetcdc\n{imports and f'import {imports}'}\nclass Own(hetcdc.Job):\n{body}\n")


def prose(lines, seed=0):
    generator, words = random.Random(seed), [f"w{number}" for number in range(300)]
    return "".join(" ".join(generator.choices(words, k=generator.randrange(9))) + "\n" for _ in range(lines))


def numbered(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


def rows(folder="out"):
    lines = joined(folder).decode(errors="surrogateescape").split("\n")[:-1]
    return [tuple(line.split("\t", 1)) for line in lines]


def table(folder="out"):
    """For output whose values are JSON, and whose keys are all different."""
    found = rows(folder)
    assert len(dict(found)) == len(found)
    return {key: json.loads(value) for key, value in found}


def word_counts(text):
    return dict(Counter(text.split()))


def gnu_sort(data, *options):
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.run(["sort", "-s", *options], input=data, capture_output=True, check=True, env=environment).stdout


def has_ended(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
