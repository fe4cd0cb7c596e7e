"""`ruler-nemo OUTPUT_DIR [PROXY_URL]`, the command that framework.yml gives the evaluator. Both are percent-encoded."""

import os
import sys
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from ruler import cli
from ruler.cli.progress import ConsoleProgress
from ruler.core.addresses import host_of
from ruler.core.errors import RulerError, UsageError
from ruler.core.progress import Progress
from ruler.nemo import proxy
from ruler.nemo.config import RENAMED, RunConfig
from ruler.record.finding import models_under
from ruler.record.loading import load_manifest

_KEYS = ", ".join(f"--{flag} is {key}" for flag, key in RENAMED.items())


def main() -> NoReturn:
    os.environ["RULER_PLAIN"] = "1"  # the evaluator puts a pseudo-terminal between us and its log
    progress = ConsoleProgress()
    try:
        _run([unquote(word) for word in sys.argv[1:]], progress)
    except RulerError as error:
        progress.note(f"error: {error}")
        sys.exit(error.exit_code)
    except SystemExit as stop:
        if stop.code == UsageError.exit_code:
            progress.note(f"Under config.params, {_KEYS}, and any other --flag is extra.flag.")
        raise


def _run(arguments: list[str], progress: Progress) -> NoReturn:
    if len(arguments) not in (1, 2) or arguments[0] in ("-h", "--help"):
        raise UsageError("NeMo Evaluator runs this command. Use `nemo-evaluator run_eval`, or `ruler` itself.")
    output_dir = Path(arguments[0])
    config = RunConfig(output_dir)
    for remark in config.ignored_keys():
        progress.warn(remark)
    # If this run fails, an earlier run's scores must not pass for its own.
    (output_dir / "results.yml").unlink(missing_ok=True)
    with proxy.route(config, arguments[1] if len(arguments) == 2 else None, progress) as url:
        if url == config.endpoint["url"]:
            words = config.words(any_host=_may_have_moved(config))
        else:  # the proxy may get another port each time
            words = config.words(**proxy.hidden_by_proxy(config))
            words += [] if config.command == "doctor" else ["--any_host"]
        cli.main([config.command, f"--url={url}", *_key_words(config, progress), *words])


def _may_have_moved(config: RunConfig) -> bool:
    """A job that the launcher resumes may find its server on another node. Another port or path is another server."""
    if config.extra.get("same_endpoint") is False:
        return False
    manifests = (load_manifest(paths) for each in models_under(config.output_dir).values() for paths in each)
    earlier = {host_of(url)[0] for manifest in manifests if manifest for url in manifest.endpoints}
    return host_of(config.endpoint["url"])[0] not in earlier


def _key_words(config: RunConfig, progress: Progress) -> list[str]:
    name = config.endpoint["api_key_name"]
    if name and not os.environ.get(name, "").strip():
        # Configs for a server of one's own often name a variable that nobody sets.
        progress.warn("The variable that api_key_name names is not set, so no key is sent.")
        os.environ.pop("API_KEY", None)
        return []
    return [f"--api_key_env={name}"] if name else []
