"""Asking a Prometheus."""

from urllib.parse import urlencode

from deploy.check.harness import eventually, fetch_json, require


def query(address: str, expression: str) -> list[float]:
    found = fetch_json(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
    return [float(series["value"][1]) for series in found["data"]["result"]]


def require_watching(address: str, services: int) -> None:
    eventually(f"{services} targets to be up", lambda: query(address, 'up{job="hetcdc"}') == [1] * services, 60)
    require(fetch_json(f"http://{address}/api/v1/rules")["data"]["groups"], "it has loaded no alert rules")
