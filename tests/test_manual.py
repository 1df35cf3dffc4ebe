"""The manual's examples run as written. deploy/check runs those of the deployment and grpcurl pages."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from job_support import write
from support import PROJECT, Remote

from hetcdc.testbed import start_cluster

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def follow(page, environment, stand_ins=None):
    """A Python block is saved under the name in its first line. A text block is how the output before it ends."""
    text = (PROJECT / page).read_text()
    for real, small in (stand_ins or {}).items():
        assert real in text
        text = text.replace(real, small)
    for name in ("examples", "README.md"):
        Path(name).symlink_to(PROJECT / name)
    environment, printed = {**environment, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, ""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    for language, code in sorted(blocks, key=lambda block: block[0] != "json"):
        if language in ("python", "json"):
            write(code.split()[1] if language == "python" else "problem.json", code)
        elif language == "text":
            assert printed.endswith(code)
        elif not code.startswith("uv run"):  # that is these tests
            done = subprocess.run(["sh", "-ec", code], env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed = done.stdout
    return printed


@pytest.mark.parametrize("page", ["jobs.md", "text.md", "tables.md"])
def test_pages_that_show_their_output(cluster, page):
    assert follow(f"docs/{page}", cluster.environment())


@pytest.mark.parametrize(("page", "last_words"), [("README.md", "into counts"), ("docs/usage.md", "same records")])
def test_the_first_steps(page, last_words):
    assert last_words in follow(page, os.environ, {"--size 1GB": "--size 2MB"})


def test_planning():
    write("data/file", "some text")
    follow("docs/planning.md", os.environ)
    assert Path("p.png").stat().st_size and Path("plan.json").stat().st_size


def test_the_nightly_job():
    logs = write("nginx/access.log.1", '10.0.0.1 - - [08/Jan/2027:01:02:03 +0000] "GET / HTTP/1.1" 200 1\n')
    folder = Path(logs).parent.absolute()
    with start_cluster([{"local_root": folder}] * 2, tls=False) as running:
        follow("docs/local-files.md", running.environment, {"/var/log/nginx": str(folder)})
        assert [dataset["name"].partition("-")[0] for dataset in Remote(running).json("ls")] == [
            "by",
            "logs",
            "sessions",
        ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
