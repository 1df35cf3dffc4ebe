"""What ties the deployment's files to the code and to each other. deploy/check/run runs them."""

import json
import re
import tomllib
from dataclasses import fields

import pytest
from support import PROJECT

from hetcdc.relay import RelayOptions
from hetcdc_coordinator.__main__ import CoordinatorOptions
from hetcdc_worker.__main__ import WorkerOptions

DEPLOY = PROJECT / "deploy"
DASHBOARDS = sorted(DEPLOY.glob("monitoring/dashboards/*.json"))


def found_in(pattern, *globs):
    texts = [path.read_text() for glob in globs for path in PROJECT.glob(glob)]
    found = {match for text in texts for match in re.findall(pattern, text, re.MULTILINE)}
    assert found
    return found


def test_every_variable_is_one_that_a_service_reads():
    """A service ignores a misspelt one."""
    options = (CoordinatorOptions, WorkerOptions, RelayOptions)
    known = {field.name.upper() for each in options for field in fields(each)}
    known |= found_in(r'"HETCDC_(\w+)"', "hetcdc/**/*.py")
    used = found_in(r"\bHETCDC_(\w+)", "k8s/*", "deploy/**/*.yaml", "deploy/systemd/*", "docs/deployment.md")
    assert used - known == set()


def test_the_image_has_the_project_s_python_packages_and_extras():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    assert found_in(r"BASE_IMAGE=python:([\d.]+)", "deploy/Dockerfile") == found_in(r"^\S+", ".python-version")
    folders = {
        package.partition("/")[0] for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    }
    assert folders <= found_in(r"^!(.*)", ".dockerignore")
    (extras,) = found_in(r"ARG EXTRAS=(.*)", "deploy/Dockerfile")
    assert set(extras.split(",")) <= project["project"]["optional-dependencies"].keys()


def test_the_overlays_base_has_every_manifest():
    assert found_in(r"^  - (.*)", "k8s/Kustomization") == {path.name for path in PROJECT.glob("k8s/*.yaml")}


def test_compose_and_kubernetes_use_the_same_images():
    pattern = r"^ +image: (\S+)"
    assert found_in(pattern, "deploy/compose.yaml") == found_in(pattern, "k8s/*.yaml", "deploy/*/**/*.yaml")


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.stem)
def test_a_dashboard_is_provisioned_and_its_panels_do_not_overlap(path):
    assert path.name in found_in(r"dashboards/(\w+\.json)", "deploy/monitoring/kustomization.yaml")
    panels = json.loads(path.read_text())["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    boxes = [panel["gridPos"] for panel in panels]
    cells = [(box["x"] + x, box["y"] + y) for box in boxes for x in range(box["w"]) for y in range(box["h"])]
    assert len(set(cells)) == len(cells) and max(cells)[0] < 24
