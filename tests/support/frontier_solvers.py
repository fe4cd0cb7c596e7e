"""Solves the suite frontier from the messages alone, with none of the generators' code; and tries the shortcuts."""

import calendar
import re
from collections import Counter, defaultdict
from pathlib import Path

import networkx
import yaml

import ruler

# What a model knows about the world: which kind a thing is of, and which fact leads where.
_HOME = Path(ruler.__file__).parent / "suites/frontier"
KIND_OF = {
    word: kind
    for kind, words in yaml.safe_load((_HOME / "words.yaml").read_bytes())["classes"].items()
    for word in words.split()
}
FACTS = [kind["facts"] for kind in yaml.safe_load((_HOME / "facts.yaml").read_bytes()).values()]
CUE_OF = {target: cue for facts in FACTS for cue, target in facts.items()}
TASKS = ("nth_reply", "graph_walk", "tally", "state_tracking", "implied_needle")
_PERSON = r"((?:[B-Z][aeiou])(?:[b-z][aeiou]){2}[lmnrsx])"


class Chat:
    def __init__(self, turns, question):
        self.wanted, self.nth = re.search(r"for (the .*?)\. Count .* number (\d+) ", question).groups()
        self.exchanges = list(zip(turns[:-1:2], turns[1::2], strict=False))
        self.replies = [reply for request, reply in self.exchanges if f"{self.wanted}," in request]

    def solve(self):
        return "".join(self.replies[int(self.nth) - 1 :][:1])

    def shortcuts(self):
        return {
            "the first": self.replies[0],
            "the last": self.replies[-1],
            "the commonest request's": dict(self.exchanges)[Counter(r for r, _ in self.exchanges).most_common(1)[0][0]],
            "every candidate": "\n\n".join(self.replies),
        }


class Graph:
    def __init__(self, turns, question):
        depth, self.start = re.search(r"distance (\d+) from (\w+)", question).groups()
        self.depth, self.edges = int(depth), re.findall(r"^- (\w+) -> (\w+)$", turns[-1], re.MULTILINE)
        self.graph = networkx.DiGraph(self.edges)
        self.graph.add_node(self.start)

    def solve(self):
        return ", ".join(networkx.descendants_at_distance(self.graph, self.start, self.depth))

    def shortcuts(self):
        walked = {self.start}
        for _ in range(self.depth):
            walked = {target for node in walked for target in self.graph[node]}
        return {
            "the first": ", ".join(target for _, target in self.edges[:7]),
            "the last": ", ".join(target for _, target in self.edges[-7:]),
            "the commonest": ", ".join(node for node, _ in Counter(t for _, t in self.edges).most_common(7)),
            "walks of that length": ", ".join(walked),
            "every candidate": ", ".join(
                networkx.single_source_shortest_path_length(self.graph, self.start, self.depth)
            ),
        }


class Notes:
    def __init__(self, turns, question):
        self.question, name = question, re.search(_PERSON, question)[1]
        self.kinds = re.search(r"kinds: ([^.]*)", turns[-1])
        self.kind = next(iter(re.findall(r"mention an? (\w+)", question)), None)
        self.own = [
            (
                (list(calendar.month_name).index(month) + 2) // 3,
                next(filter(None, map(KIND_OF.get, re.findall(r"\w+", text)))),
            )
            for month, text in re.findall(rf"^- (\w+) \d+, {name}: (.*)", turns[-1], re.MULTILINE)
        ]

    def solve(self, own=None, scale=1):
        own = self.own if own is None else own
        if "How many" in self.question:
            return str(scale * sum(kind == self.kind for _, kind in own))
        votes = Counter(f"Q{q}" for q, kind in own if kind == self.kind) if self.kind else Counter(k for _, k in own)
        return votes.most_common(1)[0][0] if votes else "?"

    def shortcuts(self):
        def by_question(count, quarter, kind):
            return str(count) if "How many" in self.question else quarter if self.kind else kind

        kinds = self.kinds[1].split(", ")
        return {
            "the first": by_question(1, f"Q{self.own[0][0]}", self.own[0][1]),
            "the last": by_question(1, f"Q{self.own[-1][0]}", self.own[-1][1]),
            "the commonest": by_question(6, "Q1", kinds[0]),
            "records over classes": by_question(len(self.own) // len(kinds), "Q2", kinds[1]),
            "a quarter, scaled up": self.solve(self.own[::4], 4),
            "every candidate": by_question(", ".join(map(str, range(5, 31))), "Q1, Q2, Q3, Q4", self.kinds[1]),
        }


class Log:
    def __init__(self, turns, question):
        self.parcel = re.search(r"parcel (\w+)", question)[1]
        self.events = [line.split() for line in re.findall(r"^- (.*)\.$", turns[-1], re.MULTILINE)]

    def solve(self, events=None):
        at, carrier, lies = defaultdict(lambda: "?"), None, "?"
        for who, verb, *rest in self.events if events is None else events:
            if verb == "goes":
                at[who] = rest[-1]
            elif verb == "picks" and rest[-1] == self.parcel:
                carrier = who
            elif who == carrier and verb in ("sends", "puts"):
                carrier, lies = (rest[0], "?") if verb == "sends" else (None, at[who])
        return at[carrier] if carrier else lies

    def shortcuts(self):
        moves = [(event[0], event[-1]) for event in self.events if event[1] == "goes"]
        taker = next(event[0] for event in self.events if event[-1] == self.parcel)
        return {
            "the first": moves[0][1],
            "the last": moves[-1][1],
            "the commonest": Counter(place for _, place in moves).most_common(1)[0][0],
            "word overlap": dict(moves)[taker],
            "every candidate": ", ".join({place for _, place in moves}),
        }


class Essay:
    def __init__(self, turns, question):
        self.target = re.search(r"(?:been to|visited|time in| by|reader of| from) (.*?)\?", question)[1]
        self.text = turns[-1]

    def solve(self):
        ends = (match.start() for match in re.finditer(re.escape(CUE_OF[self.target]), self.text))
        return ", ".join(re.findall(_PERSON, self.text[max(0, end - 45) : end])[-1] for end in ends) or "?"

    def shortcuts(self):
        people = re.findall(_PERSON + " (?!has never)", self.text)
        return {
            "the first": people[0],
            "the last": people[-1],
            "word overlap": re.search(rf"{_PERSON} has never [\w ]*?{re.escape(self.target)}\.", self.text)[1],
            "every candidate": ", ".join(people),
        }


def solver_for(turns, half=None):
    """`turns` are the messages' texts. With `half` 0 or 1, it sees only that half of the context."""
    context, _, question = turns[-1].rpartition("\n\nQuestion: ")
    signs = {"clipping": Chat, "distance": Graph, " notes ": Notes, "parcel": Log, "Which person": Essay}
    kind = next(kind for sign, kind in signs.items() if sign in question)
    if half is not None and kind is Chat:
        middle = len(turns) // 4 * 2
        return Chat(turns[middle:] if half else [*turns[:middle], turns[-1]], question)
    if half is not None:
        middle = context.index(". " if kind is Essay else "\n", len(context) // 2)
        context = context[middle:] if half else context[:middle]
    return kind([*turns[:-1], context], question)


def turns_of(body):
    given = body.get("messages") or body["input"]
    return [text if isinstance(text := turn["content"], str) else "".join(p["text"] for p in text) for turn in given]


def answering(request):
    return f"Let me see.\n\nAnswer: {solver_for(turns_of(request.body)).solve()}"
