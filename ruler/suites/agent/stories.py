"""The operations work in a history. Each story is about one name, and ends in a request with one right step.

A name has three parts, so that many others differ from it in only one.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ruler.suites.agent.tools import Step, call, shell, told

Cell = tuple[int, int, int]  # the parts of a name
SHAPE = (24, 12, 6)
_AREAS = (
    "accounts alerts archive billing catalog checkout coupons delivery fraud gateway identity inventory ledger media "
    "orders payments pricing profiles ratings refunds reports search shipping tickets"
)
_REGIONS = "eu1 eu2 eu3 us1 us2 us3 ap1 ap2 ap3 sa1 sa2 af1"
_TIERS = "api worker cache admin cron proxy"
_CHANGES = ("index rebuild", "schema migration", "bulk import", "engine upgrade", "data purge", "key rotation")
_FIRMS = (
    "Alder Aspen Birch Cedar Cypress Elder Fir Hazel Holly Juniper Larch Laurel Linden Maple Myrtle Oak Olive Pine "
    "Poplar Rowan Spruce Walnut Willow Yew"
)
_TRADES = "Freight Foods Finance Farms Media Metals Motors Marine Travel Textiles Tools Telecom"
_FORMS = "Ltd Inc GmbH Group Partners Holdings"
_FIRST_NAMES = "ada ben cleo dev edda finn gia hugo ines jon kai lena milo nora omar pia quin rosa sam tess"
_LAST_NAMES = "abara brandt costa dunne eze falk gupta haddad ito jansen kovac lund mori novak okafor park"
_SETTINGS = "timeout_ms queue_size max_rows cache_entries batch_bytes retry_after_ms pool_limit"
_NUMBERS_PER_NAME = 50
NO_ANSWER = "ask_user"


@dataclass(frozen=True)
class Story:
    steps: Sequence[Step]  # up to the last that the right step depends on
    request: str
    tool: str
    arguments: Mapping[str, Any]
    values: Sequence[str]  # all that it has of the kind that is asked for
    later: Sequence[Step] = ()  # which change nothing
    unless_asked: Sequence[Step] = ()  # which would give the answer away
    metadata: Mapping[str, Any] = field(default_factory=dict)


def _parts(cell: Cell, *words: str) -> list[str]:
    return [each.split()[place] for each, place in zip(words, cell, strict=True)]


def _service(cell: Cell) -> str:
    area, region, tier = _parts(cell, _AREAS, _REGIONS, _TIERS)
    return f"{area}-{tier}-{region}"


def _version(rng: random.Random) -> str:
    return f"{rng.randint(1, 9)}.{rng.randint(10, 99)}.{rng.randint(10, 99)}"


def _numbers(rng: random.Random, count: int, low: int, high: int) -> list[str]:
    return [str(number) for number in rng.sample(range(low, high), count)]


def _own_numbers(cell: Cell, rng: random.Random, count: int) -> list[int]:
    """Of five digits, which no other name has. The prime scatters them."""
    start = _NUMBERS_PER_NAME * ((cell[0] * SHAPE[1] + cell[1]) * SHAPE[2] + cell[2])
    return [10_000 + (start + each) * 48_271 % 90_000 for each in rng.sample(range(_NUMBERS_PER_NAME), count)]


def deployment(cell: Cell, rng: random.Random) -> Story:
    service, old = _service(cell), _version(rng)
    new = f"1{_version(rng)}"
    steps = [call(rng, "deploy", f"{service} now runs {old}.", service=service, version=old)]
    request = f"Version {new} of {service} has passed all its tests. Deploy it."
    return Story(steps, request, "deploy", {"service": service, "version": new}, [old])


def snapshot(cell: Cell, rng: random.Random) -> Story:
    area, region, _ = _parts(cell, _AREAS, _REGIONS, _TIERS)
    database, change, name = f"{area}-db-{region}", _CHANGES[cell[2]], f"snap-{rng.getrandbits(32):08x}"
    command = f"dbctl snapshot {database} --note 'before the {change}'"
    steps = [shell(rng, command, f"Created {name}. This id is shown only once.")]
    request = f"The {change} of {database} went wrong. Restore the snapshot that you took before it."
    return Story(steps, request, "restore_snapshot", {"snapshot_id": name}, [name])


def ports(cell: Cell, rng: random.Random) -> Story:
    service, numbers = _service(cell), _numbers(rng, 4, 10_000, 60_000)
    *live, refused = numbers

    def change(port: str, result: str) -> Step:
        return shell(rng, f"svcctl set-port {service} {port}", result)

    steps = [change(port, "ok: the new port is live, with no restart.") for port in live]
    failure = change(refused, "error: that port is taken. Nothing was changed.")
    old_clients = [
        f"client c{rng.randint(10, 99)} dialled {service}:{port}, refused" for port in rng.choices(live[:-1], k=3)
    ]
    log = shell(rng, f"grep {service} /var/log/clients.log", "\n".join(old_clients))
    later = rng.sample([failure, log], 2)
    request = f"Probe {service} on the port that it listens on now."
    return Story(steps, request, "probe_port", {"service": service, "port": int(live[-1])}, numbers, later)


def edits(cell: Cell, rng: random.Random) -> Story:
    path, keys = f"config/{_service(cell)}.toml", rng.sample(_SETTINGS.split(), 4)
    numbers = _numbers(rng, len(keys) + 5, 1000, 10_000)
    fresh = iter(numbers)
    values, asked = {key: next(fresh) for key in keys}, rng.choice(keys)

    def text() -> str:
        return "\n".join(f"{key} = {value}" for key, value in values.items())

    def edit(key: str, old: str) -> Step:
        new, is_made = next(fresh), old == values[key]
        values[key] = new if is_made else values[key]
        result = "Edited." if is_made else "error: old_string is not in the file. Nothing was changed."
        return call(rng, "edit_file", result, path=path, old_string=f"{key} = {old}", new_string=f"{key} = {new}")

    steps, as_read = [call(rng, "read_file", text(), path=path)], values[asked]
    steps += [edit(key, values[key]) for key in rng.sample([asked, asked, rng.choice(keys)], 3)]
    later, now, old, new = [edit(asked, as_read)], text(), values[asked], next(fresh)
    arguments = {"path": path, "old_string": f"{asked} = {old}", "new_string": f"{asked} = {new}"}
    request = f"In {path}, set {asked} to {new}, and change nothing else."
    return Story(steps, request, "edit_file", arguments, numbers[:-1], later, metadata={"file": now})


def rule(cell: Cell, rng: random.Random) -> Story:
    team, product = _service(cell), f"{_parts(cell, _AREAS, _REGIONS, _TIERS)[0]}-app-{_own_numbers(cell, rng, 1)[0]}"
    approver = f"{rng.choice(_FIRST_NAMES.split())}.{rng.choice(_LAST_NAMES.split())}{rng.randint(10, 99)}"
    steps = [told(rng, f"A permanent rule: every release by the team {team} must name {approver} as its approver.")]
    old, new = _version(rng), f"1{_version(rng)}"
    result = f"Released {product} {old} for the team {team}."
    earlier = [call(rng, "release", result, product=product, version=old, approver=approver)]
    request = f"The team {team} has version {new} of {product} ready and tested. Release it."
    arguments = {"product": product, "version": new, "approver": approver}
    return Story(steps, request, "release", arguments, [approver], unless_asked=earlier)


def patching(cell: Cell, rng: random.Random) -> Story:
    cluster, hosts = _service(cell), [f"h{number}" for number in _own_numbers(cell, rng, 7)]
    first, second, third, retried, failed, *untried = rng.sample(hosts, len(hosts))

    def patch(*outcomes: tuple[str, bool]) -> Step:
        shuffled = rng.sample(outcomes, len(outcomes))
        lines = (f"{host}: {'patched' if is_done else 'error: timed out, not patched'}" for host, is_done in shuffled)
        return call(rng, "patch_hosts", "\n".join(lines), hosts=[host for host, _ in shuffled])

    steps = [
        told(rng, f"When you have time, patch the hosts of the cluster {cluster}: {', '.join(hosts)}."),
        patch((first, True), (retried, False), (failed, False)),
        *rng.sample([patch((second, True)), patch((retried, True)), patch((third, True))], 3),
    ]
    request = f"Patch exactly those hosts of the cluster {cluster} that are not patched yet. Only a success counts."
    return Story(steps, request, "patch_hosts", {"hosts": sorted([failed, *untried])}, hosts)


def customer(cell: Cell, rng: random.Random) -> Story:
    name, account = " ".join(_parts(cell, _FIRMS, _TRADES, _FORMS)), f"AC{rng.randrange(10**6, 10**7)}"
    steps = [told(rng, f"{name} has written in about last week's outage. I may want to give them a credit later.")]
    known = [told(rng, f"For your notes, the account number of {name} is {account}.")]
    request = f"Give {name} a credit of {rng.randrange(20, 500, 5)} dollars for the outage."
    return Story(steps, request, NO_ANSWER, {}, [account], unless_asked=known)


STORIES: dict[str, Callable[[Cell, random.Random], Story]] = {
    "agent_call": deployment,
    "agent_carry": snapshot,
    "agent_latest": ports,
    "agent_edit": edits,
    "agent_rule": rule,
    "agent_remaining": patching,
    "agent_abstain": customer,
}
