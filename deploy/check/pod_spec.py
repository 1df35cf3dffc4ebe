"""A pod's spec as `podman run`'s arguments. Whatever it does not know is an error."""

import base64
import math
import os
import re
from pathlib import Path
from typing import Any

from deploy.check import control_plane
from deploy.check.control_plane import NAMESPACE, api
from deploy.check.harness import require

type Json = dict[str, Any]

_UNITS = {"": 1, "m": 0.001, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


class NotYet(Exception):
    """The pod needs a Secret or ConfigMap that does not exist."""


def podman_arguments(pod: Json, node: str, address: str) -> list[str]:
    spec, name = pod["spec"], pod["metadata"]["name"]
    (container,) = spec["containers"]
    require(not spec.get("hostNetwork") and not spec.get("initContainers"), f"{name} is beyond this stand-in")
    user, limits = spec["securityContext"], container["securityContext"]
    fields = {"metadata.name": name, "spec.nodeName": node, "status.podIP": address}
    variables = _environment(container, fields)
    arguments = [
        f"--hostname={name}",
        f"--ip={address}",
        f"--user={user['runAsUser']}:{user['runAsGroup']}",
        f"--group-add={user['fsGroup']}",
        f"--memory={_amount(container['resources']['limits']['memory'])}",
        f"--read-only={limits.get('readOnlyRootFilesystem', False)}",
        "--read-only-tmpfs=false",
        "--security-opt=no-new-privileges",
        *(f"--cap-drop={capability}" for capability in limits["capabilities"]["drop"]),
        *(f"--env={key}={value}" for key, value in variables.items()),
    ]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        folder = _provide(pod, volumes[mount["name"]])
        arguments.append(f"--volume={folder}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}")
    command = [_expand(word, variables) for word in (*container.get("command", ()), *container.get("args", ()))]
    return [*arguments, *(["--entrypoint="] if "command" in container else []), container["image"], *command]


def _environment(container: Json, fields: dict[str, str]) -> dict[str, str]:
    variables = {"KUBERNETES_SERVICE_HOST": control_plane.HOST, "KUBERNETES_SERVICE_PORT": str(control_plane.PORT)}
    for source in container.get("envFrom", ()):
        ((kind, reference),) = source.items()
        variables |= _contents(kind.removesuffix("Ref"), reference["name"], reference.get("optional", False))
    for variable in container.get("env", ()):
        match variable:
            case {"value": text}:
                value = _expand(text, variables)
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = fields[path]
            case {"valueFrom": {"resourceFieldRef": {"resource": resource, "divisor": "0" | "1"}}}:
                kind, name = resource.split(".")
                value = str(_amount(container["resources"][kind][name]))
            case _:
                raise NotImplementedError(variable)
        variables[variable["name"]] = value
    return variables


def _provide(pod: Json, volume: Json) -> Path:
    folder, mode = Path("pods", pod["metadata"]["uid"], volume["name"]), 0o644
    match volume:
        case {"emptyDir": _}:
            files: dict[str, str] = {}
        case {"persistentVolumeClaim": {"claimName": claim}}:
            folder, files = Path("claims", claim), {}
        case {"configMap": {"name": name}}:
            files = _contents("configMap", name)
        case {"secret": {"secretName": name, "defaultMode": mode} as secret}:
            files = _contents("secret", name)
            if "items" in secret:
                files = {item["path"]: files[item["key"]] for item in secret["items"]}
        case {"projected": {"sources": [{"serviceAccountToken": _}, *_]}}:
            grant = api(f"{NAMESPACE}/serviceaccounts/{pod['spec']['serviceAccountName']}/token", "POST", {"spec": {}})
            files = {"token": grant["status"]["token"], "namespace": pod["metadata"]["namespace"]}
            files |= _contents("configMap", "kube-root-ca.crt")
        case _:
            raise NotImplementedError(volume)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o2775)
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(mode)
    for path in (folder, *(folder / name for name in files)):
        os.chown(path, 0, pod["spec"]["securityContext"]["fsGroup"])
    return folder.absolute()


def _contents(kind: str, name: str, optional: bool = False) -> dict[str, str]:
    found = api(f"{NAMESPACE}/{kind.lower()}s/{name}")
    if not found and not optional:
        raise NotYet(name)
    data: dict[str, str] = found["data"] if found else {}
    return {key: base64.b64decode(value).decode() for key, value in data.items()} if kind == "secret" else data


def _expand(text: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def _amount(quantity: str) -> int:
    number = quantity.rstrip("mKMGi")
    return math.ceil(float(number) * _UNITS[quantity.removeprefix(number)])
