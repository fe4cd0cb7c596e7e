"""From the evaluator's config to settings, and from a result folder to its scores, in this process."""

import sys

import pytest
import yaml

from ruler.core.errors import RulerError
from ruler.nemo import command
from ruler.nemo.config import RunConfig, flags_of
from ruler.nemo.scores import parse_output
from tests.conftest import ROOT
from tests.support.evaluator import needs_evaluator
from tests.support.results import rewrite_log
from tests.support.server import error

pytestmark = needs_evaluator


@pytest.fixture
def configure(server, tmp_path):
    """Has the evaluator write its run_config.yml."""
    from nemo_evaluator.core.input import prepare_output_directory, validate_configuration

    def call(type="ruler-4k-chat", **params):
        output = tmp_path / "results"
        endpoint = {"url": server.url, "model_id": "acme/small", "type": type.rpartition("-")[2]}
        config = {"type": type, "output_dir": str(output), "params": params}
        prepare_output_directory(validate_configuration({"config": config, "target": {"api_endpoint": endpoint}}))
        return output

    return call


def test_the_types_have_nvidias_lengths():
    evaluations = yaml.safe_load((ROOT / "framework.yml").read_text())["evaluations"]
    configs = {entry["defaults"]["config"]["type"]: entry["defaults"]["config"] for entry in evaluations}
    lengths = {f"{k}k": 1000 * k for k in (4, 8, 16, 32, 64, 128, 256, 512)} | {"1m": 1_000_000}
    for name, length in lengths.items():
        for kind in ("chat", "completions"):
            config = configs[f"ruler-{name}-{kind}"]
            assert config["params"] == {"extra": {"max_seq_length": length}}
            assert config["supported_endpoint_types"] == [kind]


def test_the_template_names_every_key():
    from nemo_evaluator.core.utils import extract_params_from_command

    keys = {*flags_of("run"), *flags_of("search"), *flags_of("doctor"), "extra.average_as_task"}
    template = yaml.safe_load((ROOT / "framework.yml").read_text())["defaults"]["command"]
    standard, extra = extract_params_from_command(template)
    assert standard | {f"extra.{key}" for key in extra} == keys | {"task"}


@pytest.mark.parametrize(("limit", "samples"), [(None, 500), (1, 1), (10.0, 10), (0.1, 50), (0.0001, 1)])
def test_limit_samples_is_a_count_or_a_share(configure, limit, samples):
    assert RunConfig(configure(limit_samples=limit)).settings().num_samples == samples


def test_the_smoke_type_is_small(configure):
    settings = RunConfig(configure("ruler-smoke-completions")).settings()
    assert (settings.tasks, settings.num_samples, settings.lengths, settings.mode) == (
        "smoke",
        20,
        [4000],
        "completion",
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"type": "ruler-chat"}, "ruler-chat has no length of its own. Set config.params.extra.max_seq_length"),
        ({"type": "ruler-search-chat"}, "--claimed"),
        ({"limit_samples": 2.5}, "limit_samples takes a whole number"),
        ({"limit_samples": 0}, "--num_samples is limit_samples"),
        ({"extra": {"stream": "no"}}, "extra.stream takes true or false"),
        ({"extra": {"tokenizer": {"a": 1}}}, "extra.tokenizer takes a value or a list"),
        ({"extra": {"subtasks": "vtt"}}, "Did you mean 'vt'?"),
    ],
)
def test_a_wrong_config_is_explained_before_any_request(configure, server, capsys, monkeypatch, params, message):
    monkeypatch.setenv("RULER_PLAIN", "1")  # so that it is put back afterwards
    monkeypatch.setattr(sys, "argv", ["ruler-nemo", str(configure(**params))])
    with pytest.raises(SystemExit) as stop:
        command.main()
    assert (stop.value.code, server.posts) == (2, [])
    assert message in capsys.readouterr().err


def test_a_task_short_of_its_samples_gets_no_score(configure, run, server):
    run(max_seq_length=4000, num_samples=2)
    server.on_post = lambda request: error(500, "boom")
    run(max_seq_length=4000, num_samples=3, max_retries=0)
    for tasks in ("niah_single_1", "vt"):
        with pytest.raises(RulerError, match=f"{tasks} at 4000 is incomplete"):
            parse_output(str(configure(limit_samples=3, extra={"subtasks": tasks})))


def test_a_search_that_its_budget_stopped_says_so(configure, cli, job):
    extra = {"tokenizer": str(job["tokenizer_path"]), "subtasks": "niah_single_1", "max_seq_length": "1k,64k"}
    output = configure("ruler-search-chat", extra={**extra, "budget": "200k"})
    assert cli("search", *RunConfig(output).words(), url=job["url"]).code == 0
    scores = parse_output(str(output)).tasks["RULER-search"].metrics["effective_length"].scores
    assert (scores["effective_length"].value, scores["finished"].value, "shortest_fail" in scores) == (1024, 0, False)


def test_scores_that_are_in_doubt_do_not_reach_the_evaluator(configure, run, folder):
    run(max_seq_length=4000, num_samples=2)
    rewrite_log(folder(4000), lambda row: row | {"input_tokens": 2500})
    with pytest.raises(RulerError, match="no scores at 4000, as the server counts far fewer"):
        parse_output(str(configure(limit_samples=2, extra={"subtasks": "niah_single_1"})))
