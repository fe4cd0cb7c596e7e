"""The filler: coding work on a made-up repository, with the shares of shell, edits and reads that real agents have."""

import random
from dataclasses import dataclass
from itertools import product

from ruler.suites.agent.tools import Step, call, shell, told

_PACKAGES = "api auth cache cli core events export files jobs mail metrics models plans queue rules store sync web"
_NOUNS = (
    "batch bucket column cursor digest draft entry event field filter frame header invoice item label ledger lease "
    "message order packet page policy quota record report route schema segment session shard slot task token window"
)
_VERBS = "build check collect decode drop encode expand flush group load merge parse rank refresh resolve split trim"
_ROLES = "cache client codec handler index loader planner reader service store utils writer"
_FIELDS = "created_at expires_at key kind owner priority size source status tags version weight"
_STATEMENTS = (
    "    if not {noun}s:\n        return []",
    "    {noun}s = [each for each in {noun}s if each.{field} is not None]",
    "    {noun}s = sorted({noun}s, key=lambda each: each.{field})",
    '    if len({noun}s) > {number}:\n        raise ValueError(f"too many {noun}s: {{len({noun}s)}}")',
    '    seen = {{each.{field} for each in {noun}s}}\n    log.debug("%d distinct values of {field}", len(seen))',
    "    for each in {noun}s:\n        each.{field} = {verb}_{other}(each.{field}, limit={number})",
    '    with context.lock("{other}"):\n        context.{other}s.update({noun}s)',
    "    try:\n        {other} = context.{verb}_{other}(timeout={number})\n    except TimeoutError:\n"
    '        log.warning("no {other} in time")\n        return []',
    '    context.metrics.increment("{noun}.{verb}", len({noun}s))',
    '    {noun}s = {noun}s[: context.settings.get("max_{other}s", {number})]',
)
_REQUESTS = (
    "{name} in {path} drops {noun}s whose {field} is empty. Fix that, and see that its callers still work.",
    "Please tidy {name} in {path}: it is slow on large inputs, and it logs too much.",
    "We got a bug report that {name} returns {noun}s in the wrong order. It is in {path}. Add a fix and run the tests.",
    "Make {name} in {path} safe to call twice, and check the module that uses it.",
)
_FINDINGS = (
    "The cause is in {name}: it relies on {field} being set, and one caller passes {noun}s that have none. I will "
    "change both places, and keep the signatures as they are.",
    "I see two problems. {name} does its work on {field} more than once, and its caller repeats that. Shall I change "
    "both modules?",
)
_CONSENTS = ("Yes, go ahead.", "Good. Please keep the change small.", "Fine by me, carry on.")
_NAMES = list(product(_PACKAGES.split(), _NOUNS.split(), _ROLES.split()))
_STRIDE = 1009  # a prime, so that numbers which follow each other get unlike names
_FAILING_RUNS = 0.2


@dataclass
class _Module:
    path: str
    noun: str
    functions: dict[str, str]

    @property
    def text(self) -> str:
        head = f'"""Works on {self.noun}s."""\n\nimport logging\n\nlog = logging.getLogger(__name__)'
        return "\n\n\n".join([head, *self.functions.values()])


def coding_work(number: int, rng: random.Random) -> list[Step]:
    """One request, from the user's words to the commit. Each number has files of its own."""
    main, caller = _module(2 * number, rng), _module(2 * number + 1, rng)
    name = rng.choice(list(main.functions))
    words = {"name": name, "path": main.path, "noun": main.noun, "field": _pick(_FIELDS, rng)}
    steps = [
        told(rng, rng.choice(_REQUESTS).format(**words)),
        _search(name, main, caller, rng),
        *(call(rng, "read_file", each.text, path=each.path) for each in (main, caller)),
        told(rng, rng.choice(_CONSENTS), rng.choice(_FINDINGS).format(**words)),
        _edit(main, name, rng),
        _edit(caller, rng.choice(list(caller.functions)), rng),
        _test(main, name if rng.random() < _FAILING_RUNS else None, rng),
        _edit(main, name, rng),
        _edit(main, rng.choice(list(main.functions)), rng),
        _test(main, None, rng),
        _script(main, name, rng),
        shell(rng, "git status --short", f" M {main.path}\n M {caller.path}"),
    ]
    changes = f" 2 files changed, {rng.randint(6, 40)} insertions(+), {rng.randint(4, 30)} deletions(-)"
    message = f"Rework {name} and its caller"
    commit = f"[work {rng.getrandbits(28):07x}] {message}\n{changes}"
    return [*steps, shell(rng, f"git commit {main.path} {caller.path} -m '{message}'", commit)]


def small_command(rng: random.Random) -> Step:
    """Of many sizes, to close a history's last gap."""
    count = rng.randint(1, 8)
    lines = (f"{rng.getrandbits(28):07x} {_pick(_VERBS, rng).title()} {_pick(_NOUNS, rng)}s once" for _ in range(count))
    return shell(rng, f"git log --oneline -{count} -- src/{_pick(_PACKAGES, rng)}", "\n".join(lines))


def _pick(words: str, rng: random.Random) -> str:
    return rng.choice(words.split())


def _module(number: int, rng: random.Random) -> _Module:
    package, noun, role = _NAMES[number * _STRIDE % len(_NAMES)]
    names = [f"{verb}_{noun}s" for verb in rng.sample(_VERBS.split(), rng.randint(2, 4))]
    path = f"src/{package}/{noun}_{role}{number // len(_NAMES) or ''}.py"
    return _Module(path, noun, {name: _function(name, noun, rng) for name in names})


def _function(name: str, noun: str, rng: random.Random) -> str:
    body = [
        form.format(
            noun=noun,
            field=_pick(_FIELDS, rng),
            verb=_pick(_VERBS, rng),
            other=_pick(_NOUNS, rng),
            number=rng.choice([5, 10, 30, 64, 100, 250]),
        )
        for form in rng.sample(_STATEMENTS, rng.randint(2, 4))
    ]
    return "\n".join([f"def {name}({noun}s, context):", *body, f"    return {noun}s"])


def _search(name: str, main: _Module, caller: _Module, rng: random.Random) -> Step:
    hits = [
        f"{module.path}:{number}:{line}"
        for module in (main, caller)
        for number, line in enumerate(module.text.split("\n"), start=1)
        if line.startswith("def ") or "context." in line
    ]
    return shell(rng, f"grep -nE '^def |context\\.' {main.path} {caller.path}", "\n".join(hits))


def _edit(module: _Module, name: str, rng: random.Random) -> Step:
    old, new = module.functions[name], _function(name, module.noun, rng)
    module.functions[name] = new
    result = f"Edited {module.path}. The changed lines now read:\n{new}"
    return call(rng, "edit_file", result, path=module.path, old_string=old, new_string=new)


def _test(module: _Module, failing: str | None, rng: random.Random) -> Step:
    path = "tests/test_" + module.path.removeprefix("src/").replace("/", "_")
    cases = [(name, case) for name in module.functions for case in ("empty", "many")]
    lines = [f"{path}::test_{name}_{case} {'FAILED' if name == failing else 'PASSED'}" for name, case in cases]
    summary = f"{len(cases) - 2} passed, 2 failed" if failing else f"{len(cases)} passed"
    lines.append(f"==== {summary} in {rng.uniform(0.1, 4):.2f}s ====")
    if failing:
        lines = ["error: exit status 1", *lines, f"E   AssertionError: {failing} returned 0 {module.noun}s"]
    return shell(rng, f"python -m pytest -v {path}", "\n".join(lines))


def _script(module: _Module, name: str, rng: random.Random) -> Step:
    dotted, sizes = module.path.removesuffix(".py").replace("/", "."), sorted(rng.sample(range(1, 60), 3))
    command = (
        f"python - <<'END'\nfrom {dotted} import {name}\nfrom tests.fakes import context, {module.noun}s\n"
        f"for size in {sizes}:\n    print(size, len({name}({module.noun}s(size), context())))\nEND"
    )
    return shell(rng, command, "\n".join(f"{size} {size}" for size in sizes))
