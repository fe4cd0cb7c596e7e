"""Every setting of a job, each declared once. `Settings` is the flat whole, and a step takes the part that it needs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from ruler.core.amounts import parse_prices, parse_tokens
from ruler.core.declaration import Effect, checked_setting, declarations, setting
from ruler.core.errors import UsageError
from ruler.core.lengths import MAX_LENGTH, Lengths, parse_lengths

MAX_SAMPLES = 100_000
MOST_QUESTIONS = 32  # about one context
MOST_FAILURES = 50  # percent

PathLike = str | os.PathLike[str]

PROMPTS, REPLIES, PROCESS = Effect.PROMPTS, Effect.REPLIES, Effect.PROCESS


def _as_sequence(value: Any) -> Any:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, Sequence) else value


def _one_or_more(value: Any) -> Any:
    return (value,) if isinstance(value, str) else _as_sequence(value)


def _null_as_none(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip().lower() in ("null", "none", "") else value


def _without_unit(value: Any) -> Any:
    return value.strip("$% ") if isinstance(value, str) else value


def _as_cap(value: Any) -> Any:
    return _without_unit(value).lower() if isinstance(value, str) else value


def _from_json(value: Any) -> Any:
    try:
        parsed = json.loads(value) if isinstance(value, str) else value
        orjson.dumps(parsed, default=dict)  # what cannot be sent must show now
    except (ValueError, TypeError, RecursionError):
        return None
    return parsed


def _as_markers(value: Any) -> Any:
    pair = _as_sequence(value or ())
    is_pair = isinstance(pair, Sequence) and len(pair) == 2 and all(str(text).strip() for text in pair)
    return tuple(pair) if not isinstance(pair, str) and (is_pair or not pair) else None


# fmt: off
@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """Where the model is, how it counts tokens and samples, what it costs, and how hard it may be driven."""

    url: str | None = setting(None, "Model", "URL",
        "The endpoint: its host, its base URL, or the full URL of a route.", secret=True, nemo=False)
    model: str | None = setting(None, "Model", "NAME",
        "The name that the endpoint knows the model by. A server with one model is asked.", changes=REPLIES, nemo=False)
    mode: str = setting("chat", "Model", "ROUTE",
        "chat, completion, messages (Anthropic's API) or responses (OpenAI's).",
        changes=PROMPTS, choices=("chat", "completion", "messages", "responses"), nemo=False)
    tokenizer_path: PathLike | None = setting(None, "Model", "NAME|PATH",
        "The model's tokenizer: a hub name, folder, tokenizer.json, .model file or tiktoken name. Without it, "
        "one is looked for, or lengths are calibrated against the server's count.",
        changes=PROMPTS, nemo="extra.tokenizer")
    tokenizer_type: str = setting("hf", "Model", "TYPE",
        "hf, openai (tiktoken), nemo or sentencepiece, where the name does not show it; or server or gemini, to "
        "calibrate against the endpoint's count.",
        changes=PROMPTS, choices=("hf", "openai", "nemo", "sentencepiece", "server", "gemini"),
        nemo="extra.tokenizer_backend")
    trust_remote_code: bool = setting(False, "Model", None,
        "Let a Hugging Face tokenizer or model run its own code.", changes=PROCESS)

    temperature: float = setting(0.0, "Sampling", "X",
        "Sampling temperature.", changes=REPLIES, between=(0, 100), nemo="temperature")
    top_p: float | None = setting(1.0, "Sampling", "X",
        "Nucleus sampling.", changes=REPLIES, between=(0, 1), nemo="top_p")
    top_k: int | None = setting(None, "Sampling", "N", "Top-k sampling; null or 0 leaves it out.",
        changes=REPLIES, between=(-1, 10**9), parse=_null_as_none, expected="a whole number or null")
    tokens_to_generate: int | None = setting(None, "Sampling", "N",
        "The most tokens in a reply, in place of each task's own limit. The prompts stay the same.",
        changes=REPLIES, between=(1, MAX_LENGTH), per_suite=True, nemo="max_new_tokens")
    reasoning: bool = setting(False, "Sampling", None,
        "Set up for a reasoning model: no answer prefix, and a reply limit of up to 16,384 tokens. "
        "A run does this itself if its first replies show reasoning.", changes=PROCESS)
    stop: Sequence[str] = setting((), "Sampling", "TEXT", "A stop string; repeat the flag for more. \\n is a newline.",
        changes=REPLIES, repeatable=True, parse=_one_or_more)
    extra_body: Mapping[str, Any] = setting({}, "Sampling", "JSON", "Fields to add to each request; null removes one.",
        changes=REPLIES, secret=True, parse=_from_json,
        expected="""a JSON object in single quotes, such as '{"reasoning_effort": "none"}'""")

    api_key_env: str | None = setting(None, "Access", "NAME",
        "The environment variable that holds the key, in place of API_KEY or the vendor's usual one.",
        changes=PROCESS, nemo=False)
    default_key: bool = setting(True, "Access", None,
        "Do not send API_KEY unless --api_key_env names it. A config file with several hosts does the same.",
        changes=PROCESS)
    header: Sequence[str] = setting((), "Access", "'NAME: VALUE'", "A header to add; repeat the flag for more.",
        changes=PROCESS, secret=True, repeatable=True, parse=_one_or_more, expected="texts of the form 'Name: value'")
    provider: str | None = setting(None, "Access", "NAME",
        "The kind of server, where the URL and /v1/models do not give it away.", changes=PROCESS)

    threads: int | Literal["auto"] = setting("auto", "Requests", "N|auto",
        "How many requests are in flight at once. auto finds that for each length, and gives a function one.",
        changes=PROCESS, between=(1, 2048), expected="a whole number or auto", nemo="parallelism")
    timeout: float = setting(300.0, "Requests", "SECONDS",
        "How long to wait for one reply.", changes=PROCESS, between=(0.001, 10**6), nemo="request_timeout")
    max_retries: int = setting(8, "Requests", "N",
        "How often to retry a request after a temporary fault.", changes=PROCESS, between=(0, 1000), nemo="max_retries")
    patience: float = setting(900.0, "Requests", "SECONDS",
        "How long to wait for a server that goes away in mid-run.", changes=PROCESS, between=(0, 10**7))
    rpm: float | None = setting(None, "Requests", "N", "The most requests per minute.",
        changes=PROCESS, between=(0.001, 10**12))
    tpm: float | None = setting(None, "Requests", "N", "The most tokens per minute.",
        changes=PROCESS, between=(1, 10**15))
    stream: bool = setting(False, "Requests", None,
        "Stream the replies, which keeps gateways from cutting long requests.", changes=PROCESS)
    batch: bool = setting(False, "Batches", None,
        "Use the batch route of OpenAI, Azure or Anthropic: half the price, and replies within a day.", changes=PROCESS)
    resubmit: bool = setting(False, "Batches", None,
        "Submit the rows of a batch again although it may have gone through.", nemo=False)
    cancel_batches: bool = setting(False, "Batches", None,
        "Cancel the folder's open batches, keep their finished rows, and submit nothing.", nemo=False)
    status_url: str | None = setting(None, "Requests", "URL",
        "Where to poll NVCF jobs, if not on the endpoint's host.", changes=PROCESS, secret=True)
    price: str | float | None = setting(None, "Cost", "IN,OUT",
        "Dollars per million input and output tokens, in place of the known price. A third figure is for tokens read "
        "from a cache, and a fourth for those written to one.", changes=PROCESS)
    max_cost: float | Literal["none"] | None = setting(None, "Cost", "DOLLARS|none",
        "The most that the model's folder may cost, over all resumptions. With no cap, a job asks before it spends "
        "more than $25.", between=(0, 10**9), parse=_as_cap, expected="dollars, such as 20 or 2.50, or none")
    budget: str | float | None = setting(None, "Cost", "TOKENS",
        "The most input and output tokens that the model's folder may take, such as 50m.", changes=PROCESS)

    backend: str = setting("http", "In-process model", "http|hf",
        "hf runs --model in this process, with no server.", changes=REPLIES, choices=("http", "hf"), nemo=False)
    device_map: Any = setting("auto", "In-process model", "MAP",
        "Where to put the model: auto, cpu, cuda:0 and so on.", changes=PROCESS, nemo=False)
    dtype: str = setting("auto", "In-process model", "TYPE", "auto, float32, float16 or bfloat16.",
        changes=REPLIES, choices=("auto", "float32", "float16", "bfloat16"), nemo=False)

    @property
    def is_chat(self) -> bool:
        """Whether a prompt is sent as messages."""
        return self.mode != "completion"

    @property
    def prices(self) -> tuple[float, ...] | None:
        """The price of a million input and output tokens, and then those of cached tokens if they are given."""
        return None if self.price is None else parse_prices(self.price)

    @property
    def most_dollars(self) -> float | None:
        return None if self.max_cost == "none" else self.max_cost

    @property
    def most_tokens(self) -> float | None:
        return None if self.budget is None else parse_tokens(self.budget)


@dataclass(frozen=True, kw_only=True)
class Settings(ModelSpec):
    """Each field has the meaning and the default of the flag with its name."""

    suite: str | None = setting(None, "Tasks", "NAME",
        "The suite to run; see `ruler tasks`. Without it, --tasks decides, and the default is ruler.")
    tasks: str | Sequence[str] = setting("all", "Tasks", "LIST",
        "Task names, categories or groups, such as smoke; see `ruler tasks`.",
        parse=_as_sequence, nemo="extra.subtasks")
    max_seq_length: Lengths = setting(4000, "Tasks", "LIST",
        "Lengths in tokens, such as 4k,32k, or 4k-128k for the doubling lengths. Here k is 1024 and m is 1024².",
        parse=_as_sequence, expected="lengths such as 4000, 32k or 1m")
    num_samples: int = setting(500, "Tasks", "N",
        "Samples per task.", changes=PROCESS, between=(1, MAX_SAMPLES), per_suite=True, nemo="limit_samples")
    random_seed: int | None = setting(42, "Tasks", "N", "The seed of the samples.",
        changes=PROMPTS, between=(-2**63, 2**64 - 1))
    answer_prefix: str = setting("user", "Tasks", "user|assistant|none",
        "Where the answer prefix goes: at the end of the user's message, at the start of the reply, or nowhere.",
        changes=PROMPTS, choices=("user", "assistant", "none"), per_suite=True)
    chat_template: bool = setting(False, "Tasks", None,
        "Render the tokenizer's chat template here, for a completions endpoint.", changes=PROMPTS)
    chat_template_file: PathLike | None = setting(None, "Tasks", "FILE",
        "Render this Jinja template instead of the tokenizer's.", changes=PROMPTS, by_content=True)
    margin: float = setting(0.0, "Tasks", "PERCENT",
        "Keep this share of each length free, for a stand-in tokenizer.", changes=PROMPTS, between=(0, 50))
    haystack: PathLike | None = setting(None, "Tasks", "PATH",
        "Your own text in place of the essays: a .txt, .md or .jsonl file, or a folder of them.",
        changes=PROMPTS, by_content=True)
    task_file: PathLike | None = setting(None, "Tasks", "FILE",
        "Your own tasks, in NVIDIA's YAML shape. They are the suite custom.", changes=PROCESS, is_path=True)
    wording: PathLike | None = setting(None, "Tasks", "FILE",
        "Your own wording of the prompts.", changes=PROMPTS, by_content=True)

    dataset_path: PathLike | None = setting(None, "Tasks", "PATH",
        "A local copy of a published suite's files, in place of a download.", changes=PROCESS, is_path=True)

    documents: PathLike | None = setting(None, "Your documents", "PATH",
        "A file or a folder of your own, to run the suite documents on.", is_path=True, suite="documents")
    questions: PathLike | None = setting(None, "Your documents", "FILE",
        "Questions on them, with answers, as CSV, TSV, Excel, JSON, JSONL or YAML. Without it, facts are planted.",
        is_path=True, suite="documents")
    question_column: str | None = setting(None, "Your documents", "NAME",
        "The column with the questions, if its name does not show that.", suite="documents")
    answer_column: str | None = setting(None, "Your documents", "NAME",
        "The column with the right answers.", suite="documents")
    evidence_column: str | None = setting(None, "Your documents", "NAME",
        "The column with the evidence, as file names or quotations, or none.", suite="documents")
    max_evidence: int = setting(2000, "Your documents", "TOKENS",
        "About how long a question's evidence may be. It must fit in the shortest length.",
        between=(100, 10**6), suite="documents")
    repeats: int | None = setting(None, "Your documents", "N",
        "How often each question is asked at a length. Without it, that is up to 5 times on a small sheet.",
        between=(1, MOST_QUESTIONS), suite="documents")
    chunk_size: int = setting(256, "Your documents", "TOKENS",
        "About how long a passage is.", between=(32, 8192), suite="documents")
    distractors: str = setting("bm25", "Your documents", "bm25|random",
        "What surrounds the evidence: the passages that best match the question, or random ones.",
        choices=("bm25", "random"), suite="documents")
    system_prompt: PathLike | None = setting(None, "Your documents", "FILE",
        "Your own instructions, which are sent as a system message and count in the length.",
        is_path=True, suite="documents")

    judge: bool = setting(True, "The judge", None,
        "Grade by the rules alone, and leave out the questions with long answers.", changes=PROCESS)
    judge_url: str | None = setting(None, "The judge", "URL",
        "The endpoint that grades the answers which the rules cannot. Without it, that is the one under test.",
        changes=PROCESS, secret=True)
    judge_model: str | None = setting(None, "The judge", "NAME",
        "The judge's name at that endpoint. A server with one model is asked.", changes=PROCESS)
    judge_key_env: str | None = setting(None, "The judge", "NAME",
        "The environment variable that holds the judge's key. The model's key goes to no other host.", changes=PROCESS)
    judge_price: str | float | None = setting(None, "The judge", "IN,OUT",
        "The judge's dollars per million tokens, in place of the known price.", changes=PROCESS)

    difficulty: str = setting("growing", "The frontier suite", "LEVEL",
        "growing, at which a longer context has more evidence; or easy, standard or extreme. A folder keeps its own.",
        choices=("growing", "easy", "standard", "extreme"), suite="frontier")
    questions_per_context: int = setting(8, "The frontier suite", "N",
        "How many questions are asked about each context, which a server can then serve from its cache.",
        between=(1, MOST_QUESTIONS), suite="frontier")

    result_dir: PathLike = setting("./", "Results", "DIR",
        "The result folder. RULER_RESULT_DIR changes the default.",
        is_path=True, variable="RULER_RESULT_DIR", nemo=False)
    run_name: str | None = setting(None, "Results", "NAME",
        "The name of the model's folder, in place of --model.", changes=PROCESS)
    same_endpoint: bool = setting(False, "Results", None,
        "Go on with a folder's results although the address in --url, or the model that the server names, has changed.")
    any_host: bool = setting(False, "Results", None,
        "Go on although the host, port or path has changed, as long as the server names the same model.")
    save_prompts: bool = setting(True, "Results", None, "Store only each prompt's hash.", changes=PROCESS)
    anchor_gate: bool = setting(True, "Results", None,
        "Go on to longer lengths even if the shortest shows a broken set-up.", changes=PROCESS)
    allow_truncation: bool = setting(False, "Results", None,
        "Go on, and score the replies, when the server truncates prompts.", changes=PROCESS)
    allow_failures: float = setting(0.0, "Results", "PERCENT",
        "Score a task on its answered samples if at most this share of its samples keeps failing.",
        changes=PROCESS, between=(0, MOST_FAILURES), parse=_without_unit)
    redo: str | Sequence[str] | None = setting(None, "Results", "TASKS|empty",
        "Ask again for all samples of these tasks; or, with empty, only for those where nothing was generated.",
        parse=_as_sequence)
    reasoning_markers: Sequence[str] = setting((), "Results", "OPEN CLOSE",
        "The texts that open and close the model's reasoning, if its format is not built in. They replace any that "
        "the folder remembers.",
        words=2, parse=_as_markers, expected="two texts, such as '<plan>' '</plan>'")
    shard: str | None = setting(None, "Results", "I/N",
        "Do share I of N, into a folder of its own. `ruler merge` joins the shards.", nemo=False)
    # fmt: on

    # The names of the settings that the caller gave. It is filled in here, and a suite may supply the others.
    given: tuple[str, ...] | None = field(default=None, repr=False, compare=False)

    def __new__(cls, **values: Any) -> Settings:
        settings = super().__new__(cls)
        # `dataclasses.replace` passes every field, so it is the old `given` that says which of them count.
        passed = values if values.get("given") is None else values["given"]
        object.__setattr__(settings, "_passed", set(passed))
        return settings

    def __post_init__(self) -> None:
        given = vars(self).pop("_passed")
        for name in DECLARED:
            object.__setattr__(self, name, checked_setting(Settings, name, getattr(self, name)))
            given |= {name} if getattr(self, name) != DEFAULTS[name] else set()
        for name, declared in DECLARED.items():
            if declared.suite and name in given and getattr(self, name) is not None:
                if self.suite not in (None, declared.suite):
                    raise UsageError(f"--{name} is for the suite {declared.suite}, not {self.suite}. Drop one.")
                object.__setattr__(self, "suite", declared.suite)
        object.__setattr__(self, "batch", self.batch or self.resubmit or self.cancel_batches)
        object.__setattr__(self, "given", tuple(name for name in DECLARED if name in given))
        if self.renders_template and self.is_chat:
            raise UsageError("--chat_template is for a completions endpoint: add --mode completion, or drop it.")
        if not self.judge and (self.judge_url or self.judge_model):
            raise UsageError("--no_judge turns off the judge that --judge_url or --judge_model names. Drop one.")
        _ = self.lengths, self.prices, self.most_tokens, self.share  # so that a mistake shows before any work

    def was_given(self, name: str) -> bool:
        return name in (self.given or ())

    @property
    def lengths(self) -> list[int]:
        """The lengths to run, shortest first."""
        return sorted(set(parse_lengths(self.max_seq_length, "--max_seq_length")))

    @property
    def renders_template(self) -> bool:
        return self.chat_template or self.chat_template_file is not None

    @property
    def share(self) -> tuple[int, int] | None:
        """This shard's number, from 0, and the count of shards. N/N is 0/N, so both ways of counting work."""
        if self.shard is None:
            return None
        match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", self.shard.strip())
        if not match or int(match[1]) > int(match[2]) or not 1 <= int(match[2]) <= self.num_samples:
            raise UsageError(
                f"--shard takes I/N, such as 0/4, with I at most N and N at most --num_samples, not {self.shard!r}."
            )
        return int(match[1]) % int(match[2]), int(match[2])


DECLARED = declarations(Settings)
DEFAULTS: dict[str, Any] = {name: getattr(Settings, name, {}) for name in DECLARED}


def settings_that_change(*effects: Effect) -> list[str]:
    return [name for name, declared in DECLARED.items() if declared.changes in effects]


def check_recorded(values: Mapping[str, Any]) -> None:
    """Raises a ValueError if settings that a result folder recorded have the wrong types."""
    for name, value in values.items():
        if name in DECLARED and value is not None and name != "backend":
            if DECLARED[name].by_content:
                if not (isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("path", "sha256"))):
                    raise ValueError(f"{name} must have a path and a sha256")
            elif checked_setting(Settings, name, value, in_range=False) != value and not isinstance(value, list):
                raise ValueError(f"{name} cannot be {value!r:.60}")
