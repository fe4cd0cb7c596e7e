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
