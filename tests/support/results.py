"""Reading result files the way users' scripts do."""

import csv
import json


def summary(length_folder):
    """{task: (score, nulls)}"""
    _, tasks, scores, nulls = csv.reader((length_folder / "pred/summary.csv").read_text().splitlines())
    return {task: (float(score), null) for task, score, null in zip(tasks[1:], scores[1:], nulls[1:], strict=True)}


def scores(length_folder):
    return {task: score for task, (score, _) in summary(length_folder).items()}


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def replies(length_folder):
    path = length_folder / "pred/replies.ndjson"
    return rows(path) if path.exists() else []


def manifest(length_folder):
    return json.loads((length_folder / "manifest.json").read_text())


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def rewrite(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def rewrite_log(length_folder, change):
    """`change` takes a row and returns the new one."""
    lines = [json.dumps(change(row)) + "\n" for row in replies(length_folder)]
    (length_folder / "pred/replies.ndjson").write_text("".join(lines))


def as_released(length_folder):
    """Take out the fields that the first release did not write."""

    def strip(content):
        for name in ("listed_models", "reasoning_markers", "declared_markers", "answer_rules", "score_files"):
            del content[name]
        del content["evens_depths"]
        for task in content["tasks"].values():
            for name in ("excused", "opens_reasoning", "thinking_off_tokens", "continues_turn", "scorer"):
                del task[name]

    later = ("echoed", "served_by", "undercounted", "redone", "distractors_in_raw", "empty_tries")
    rewrite(length_folder / "manifest.json", strip)
    rewrite_log(length_folder, lambda row: {name: value for name, value in row.items() if name not in later})
