"""The flags that fill in `Settings`, in the groups that --help shows. Their defaults are those of `Settings`."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from ruler.errors import UsageError
from ruler.files import well_formed
from ruler.settings import CHOICES, Settings

_DEFAULTS = Settings()


class Flag(click.Option):
    def __init__(
        self, name: str, metavar: str | None, help: str, kind: type = str, show_own_default: bool = True, **extra: Any
    ) -> None:
        self.group = "Options"
        default = getattr(_DEFAULTS, name, None) if show_own_default else None
        if metavar is None:
            extra["is_flag"] = True
        elif name in CHOICES:
            extra |= {"type": click.Choice(CHOICES[name]), "default": default, "show_default": True, "metavar": metavar}
        else:
            extra |= {"type": kind, "metavar": metavar}
            if isinstance(default, str | int | float):
                extra |= {"default": f"{default:g}" if isinstance(default, float) else default, "show_default": True}
        super().__init__([f"--{name}"], help=help, **extra)


class Command(click.Command):
    """Shows its flags under the headings of their groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "group", "Options"), []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def group(title: str, *flags: Flag) -> list[click.Parameter]:
    for flag in flags:
        flag.group = title
    return list(flags)


def without(flags: Iterable[click.Parameter], *names: str) -> list[click.Parameter]:
    return [flag for flag in flags if flag.name not in names]


def command_with(flags: Sequence[click.Parameter], **details: Any) -> Callable[[Callable[..., Any]], click.Command]:
    return click.command(cls=Command, params=list(flags), **details)


MODEL = group(
    "Model",
    Flag("url", "URL", "The endpoint: a full URL, or a base URL that ends in /v1."),
    Flag("model", "NAME", "The name that the endpoint knows the model by."),
    Flag("mode", "chat|completion", "The kind of route."),
    Flag(
        "tokenizer_path",
        "NAME|PATH",
        "The model's tokenizer: a hub name, folder, tokenizer.json, .model file or tiktoken name. Without it, "
        "--model is tried.",
    ),
    Flag(
        "tokenizer_type",
        "TYPE",
        "hf, openai (tiktoken), nemo or sentencepiece; or server or gemini, to calibrate against the endpoint's count.",
    ),
    Flag("trust_remote_code", None, "Let a Hugging Face tokenizer or model run its own code."),
)
TASKS = group(
    "Tasks",
    Flag("tasks", "LIST", "Names, a category, smoke, hard, custom or all; see `ruler tasks`."),
    Flag("max_seq_length", "LIST", "Lengths in tokens, such as 4k,32k,128k; k is 1024 and m is 1024²."),
    Flag("num_samples", "N", "Samples a task.", int),
    Flag("random_seed", "N", "The seed of the samples.", int),
    Flag(
        "answer_prefix",
        "user|assistant|none",
        "Where the answer prefix goes: at the end of the user's message, at the start of the reply, or nowhere.",
    ),
    Flag("chat_template", None, "Render the tokenizer's chat template here, for a completions endpoint."),
    Flag("chat_template_file", "FILE", "Render this Jinja template instead."),
    Flag("margin", "PERCENT", "Keep this share of each length free, for a stand-in tokenizer.", float),
    Flag("haystack", "PATH", "Your own text in place of the essays: .txt, .md or .jsonl, or a folder of them."),
    Flag("task_file", "FILE", "More tasks, in NVIDIA's YAML shape."),
    Flag("wording", "FILE", "Your own wording of the prompts."),
)
SAMPLING = group(
    "Sampling",
    Flag("temperature", "X", "Sampling temperature.", float),
    Flag("top_p", "X", "Nucleus sampling.", float),
    Flag("top_k", "N", "Top-k sampling; null or 0 leaves it out."),
    Flag("tokens_to_generate", "N", "The reply's limit, in place of each task's own. Prompts stay the same.", int),
    Flag("stop", "TEXT", "A stop string; repeat for more. \\n is a newline.", multiple=True),
    Flag("extra_body", "JSON", "Fields to add to each request; null removes one."),
)
ACCESS = group(
    "Access",
    Flag("api_key_env", "NAME", "The variable that holds the key.  [default: API_KEY]"),
    Flag("header", "'NAME: VALUE'", "A header to add; repeat for more.", multiple=True),
    Flag("provider", "NAME", "The kind of server, where the URL and /v1/models do not give it away."),
)
REQUESTS = group(
    "Requests",
    Flag("threads", "N", "Requests in flight.", int),
    Flag("timeout", "SECONDS", "The time for one reply.", float),
    Flag("max_retries", "N", "Retries of a request after a passing fault.", int),
    Flag("patience", "SECONDS", "How long to wait for a server that goes away in mid-run.", float),
    Flag("rpm", "N", "At most this many requests a minute.", float),
    Flag("tpm", "N", "At most this many tokens a minute.", float),
    Flag("stream", None, "Stream the replies, which keeps gateways from cutting long requests."),
    Flag("status_url", "URL", "Where to poll NVCF jobs, if not on the endpoint's host."),
    Flag("price", "IN[,OUT]", "The price of a million input and output tokens."),
    Flag("allow_truncation", None, "Go on, and score the replies, when the server truncates prompts."),
    Flag("no_anchor_gate", None, "Go on to longer lengths even if the shortest shows a broken set-up."),
)
LOCAL = group(
    "In-process model",
    Flag("backend", "http|hf", "hf runs --model in this process, with no server."),
    Flag("device_map", "MAP", "Where to put the model: auto, cpu, cuda:0 ..."),
    Flag("dtype", "TYPE", "auto, float32, float16 or bfloat16."),
)
RESULTS = group(
    "Results",
    Flag("result_dir", "DIR", "The result folder; RULER_RESULT_DIR changes the default.", envvar="RULER_RESULT_DIR"),
    Flag("run_name", "NAME", "The name of the model's folder, in place of --model."),
    Flag("same_endpoint", None, "Go on with a folder's results although the host in --url has changed."),
    Flag("no_save_prompts", None, "Store only each prompt's hash."),
    Flag("shard", "I/N", "Do share I of N, into a folder of its own; `ruler merge` joins them."),
)
RUN = [*MODEL, *TASKS, *SAMPLING, *ACCESS, *REQUESTS, *LOCAL, *RESULTS]


def settings_from(values: dict[str, Any]) -> Settings:
    for name, value in values.items():
        if any(
            isinstance(text, str) and well_formed(text) != text
            for text in (value if isinstance(value, tuple) else [value])
        ):
            raise UsageError(f"--{name} holds bytes that are not UTF-8. Type it again.")
    given = {name: value for name, value in values.items() if value is not None}
    for name in ("anchor_gate", "save_prompts"):
        given[name] = not given.pop(f"no_{name}", False)
    if "top_k" in given:
        given["top_k"] = _top_k(given["top_k"])
    if "extra_body" in given:
        given["extra_body"] = _json_object(given["extra_body"])
    given["stop"] = [text.replace("\\n", "\n") for text in given.get("stop", ())]
    return Settings(**given)


def _top_k(text: str) -> int | None:
    if text.strip().lower() in ("null", "none", ""):
        return None
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"--top_k takes a whole number or null, not {text!r}.") from None


def _json_object(text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise UsageError(
            """--extra_body takes a JSON object in single quotes, such as '{"reasoning_effort": "none"}'."""
        )
    return body
