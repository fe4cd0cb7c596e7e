"""The way to the endpoint: straight there, or through the evaluator's proxy where the config needs it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ruler.ask.http.endpoint import Endpoint
from ruler.core.errors import UsageError
from ruler.core.progress import Progress
from ruler.core.settings import Settings
from ruler.nemo.config import RunConfig

# The evaluator adds these by itself, and none of them changes a request or a reply.
_STANDARD_INTERCEPTORS = {"caching", "endpoint", "response_stats"}


@contextlib.contextmanager
def route(config: RunConfig, given_url: str | None, progress: Progress) -> Iterator[str]:
    """The URL to post to. `given_url` is that of the evaluator's proxy, which it starts in server mode."""
    adapter = config.endpoint["adapter_config"]
    enabled = [entry for entry in adapter["interceptors"] if entry["enabled"]]
    if given_url:
        if any(entry["name"] == "caching" and entry["config"].get("reuse_cached_responses") for entry in enabled):
            if config.command == "doctor":
                raise UsageError("The evaluator's cache would answer for the server. Set use_caching: false.")
            progress.warn(
                "The evaluator's proxy replays every HTTP 200 from its cache, even one that holds an error, so a retry "
                "of such a request fails again. Set use_caching: false in adapter_config, or drop mode: server."
            )
        yield given_url
    elif own := [entry["name"] for entry in enabled if entry["name"] not in _STANDARD_INTERCEPTORS]:
        # In client mode the interceptors are the harness's job. Skipping one, such as a system prompt, changes scores.
        from nemo_evaluator.adapters.server import AdapterServerProcess
        from nemo_evaluator.api.api_dataclasses import Evaluation

        progress.note(f"Requests go through the evaluator's proxy, without its cache, for: {', '.join(own)}.")
        evaluation = Evaluation(**config.content)
        endpoint = evaluation.target.api_endpoint
        interceptors = endpoint.adapter_config.interceptors
        endpoint.adapter_config.interceptors = [entry for entry in interceptors if entry.name != "caching"]
        endpoint.adapter_config.post_eval_hooks = []  # the evaluator runs them
        with AdapterServerProcess(evaluation):
            yield endpoint.url
    else:
        yield config.endpoint["url"]


def hidden_by_proxy(config: RunConfig) -> dict[str, Any]:
    """Flags for what the real URL would have told. The proxy refuses every GET, so NVCF is polled past it."""
    real = Endpoint(Settings(url=config.endpoint["url"], mode=config.mode))
    status_route = "/v2/nvcf/pexec/status" if "/pexec/" in real.parts.path else "/v1/status"
    return {"provider": real.provider.name, "status_url": real.origin + status_route}
