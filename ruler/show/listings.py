"""The output of `ruler tasks` and `ruler show`."""

import json
from collections.abc import Sequence

from ruler.core.lengths import short_length
from ruler.core.records import Reply, Sample
from ruler.suites.catalog import DEFAULT_SUITE, SUITES
from ruler.suites.family import Task
from ruler.suites.suite import Suite


def tasks_text(tasks: Sequence[Task], with_arguments: bool) -> str:
    width, category_width = max(len(task.name) for task in tasks), max(len(task.category) for task in tasks)
    lines = []
    for suite in SUITES.values():
        lines += [f"{suite.name}{' (the default)' * (suite is DEFAULT_SUITE)}: {suite.description}", _bar_text(suite)]
        for task in (task for task in tasks if task.category in suite.categories):
            args = ", ".join(f"{key}={value}" for key, value in task.args.items())
            made_of = f"{task.family_name}: {args}; {task.answer_tokens} answer tokens"
            about = made_of if with_arguments else task.description or made_of
            lines.append(f"  {task.name:<{width}}  {task.category:<{category_width}}  {about}")
        lines += [f"  {name:<{width}}  {about}" for name, about in suite.descriptions.items() if not suite.tasks]
        bins = next((task.lengths for task in suite.tasks.values()), [])
        lines += [f"  Its bins are {', '.join(map(short_length, bins))}."] if bins else []
        named = {group: names for group, names in suite.groups.items() if set(names) <= set(suite.tasks)}
        lines += [*(f"  The group {group} is {', '.join(names)}." for group, names in named.items()), ""]
    return "\n".join([*lines, "--suite runs a whole suite. --tasks takes task names, categories and groups."])


def _bar_text(suite: Suite) -> str:
    if suite.bar.keep:
        return f"A length passes if it keeps {suite.bar.keep:g}% of the score above chance at {suite.baseline_length}."
    return f"A length passes if its average is at least {suite.bar.threshold:g}."


def sample_text(task: str, length: int, sample: Sample, reply: Reply | None, rebuilt: bool) -> str:
    prompt = sample.prompt
    lines = [f"--- prompt ({'rebuilt; its hash matches' if rebuilt else 'as saved'})", str(prompt.text)]
    facts = {
        "sample": f"{task} {sample.item} at length {length}",
        "expected": ", ".join(sample.references) or "nothing",
    }
    if reply:
        lines += ["--- reasoning", reply.reasoning] if reply.reasoning else []
        lines += ["--- raw reply", reply.raw] if reply.raw is not None else []
        lines += ["--- answer", reply.answer]
        facts["metadata"] = json.dumps(reply.metadata) if reply.metadata else ""
        facts["depths"] = ", ".join(f"{depth:.0%}" for depth in reply.depths)
        facts["distractors"] = ", ".join(map(str, reply.distractors or ()))
        facts["finish"] = (reply.finish_reason or "") + (" (the prompt was truncated)" if reply.truncated else "")
    if reply and reply.unscored:
        facts["score"] = f"none yet: it awaits {reply.grader or 'its scorer'}"
    elif reply:
        facts |= {"score": f"{100 * reply.score:.4g}", "graded by": reply.grader or "", "because": reply.reason or ""}
    else:
        facts["score"] = "none: there is no reply yet"
    return "\n".join([*lines, "---", *(f"{name:<11}: {value}" for name, value in facts.items() if value)])
