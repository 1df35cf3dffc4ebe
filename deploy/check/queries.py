"""Asking a Prometheus."""

from urllib.parse import urlencode

from deploy.check.harness import eventually, fetch_json, require


def query(address: str, expression: str) -> list[float]:
    found = fetch_json(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
    return [float(series["value"][1]) for series in found["data"]["result"]]


def require_watching(address: str, services: int) -> None:
    def all_up() -> bool:
        targets = fetch_json(f"http://{address}/api/v1/targets")["data"]["activeTargets"]
        states = [(target["scrapeUrl"], target["health"], target["lastError"]) for target in targets]
        require([health for _, health, _ in states] == ["up"] * services, states)
        return True

    eventually(f"{services} targets to be up", all_up, 60)
    require(fetch_json(f"http://{address}/api/v1/rules")["data"]["groups"], "it has loaded no alert rules")
