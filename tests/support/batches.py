"""A stand-in for the batch routes of OpenAI, Azure and Anthropic, on top of the one for their live routes."""

import hashlib
import json
import re
import threading
import time
from collections import Counter
from datetime import datetime, timezone
from email import message_from_bytes
from urllib.parse import parse_qs

from tests.support.server import Request, Response, error
from tests.support.vendors import Vendor, turns_of


def key_of(body):
    return hashlib.sha256("".join(turns_of(body)).encode()).hexdigest()


class BatchVendor(Vendor):
    """`fate(key, turn)` gives "expired", an error, or None for an answer. `hook(request, is_done)` may give a reply."""

    def __init__(self, count, queue_limit=None, polls=2, **options):
        self.queue_limit, self.polls = queue_limit, polls
        self.fate, self.hook = lambda key, turn: None, lambda request, is_done: None
        self.routes_start, self.spell = "/v1/", str  # of a batch's endpoint; and how it writes a state
        self.files, self.batches, self.live = {}, {}, 0
        self.submitted, self.failed = Counter(), Counter()
        self._ids, self._working = iter(range(10**9)), threading.RLock()
        super().__init__(count, **options)
        self.on_post = self.on_get = self.route

    def route(self, request):
        with self._working:
            return self.hook(request, False) or self._hooked(request, self._route(request))

    def _hooked(self, request, response):
        return self.hook(request, True) or response

    def _route(self, request):
        path, _, query = request.path.partition("?")
        found = re.search(r"/(files|batches)(?:/([^/]+))?(?:/(\w+))?$", path)
        if not found:
            self.live += request.method == "POST"
            return self.post(request) if request.method == "POST" else self.get(request)
        kind, name, action = found.groups()
        known = self.files if kind == "files" else self.batches
        if name is None and request.method == "POST":
            return self._upload(request) if kind == "files" else self._create(request.body)
        if name is None:
            return self._page([self._shown(each) for each in reversed(known.values())], parse_qs(query))
        if name not in known:
            return error(404, "No such object")
        if request.method == "DELETE":
            return Response({"id": known.pop(name)["id"], "deleted": True})
        if action in ("content", "results"):
            return Response(known[name]["_content"])
        if action == "cancel":
            known[name]["_rows_left"] = len(known[name]["_rows"]) // 2
        return Response(self._shown(known[name]))

    def _page(self, entries, query):
        after = query.get("after") or query.get("after_id")
        start = 1 + [each["id"] for each in entries].index(after[0]) if after else 0
        return Response({"data": entries[start : start + 2], "has_more": len(entries) > start + 2})

    def _file(self, content, name="results.jsonl"):
        file_id = f"file-{next(self._ids)}"
        self.files[file_id] = {"id": file_id, "filename": name, "created_at": int(time.time()), "_content": content}
        return file_id

    def _upload(self, request):
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        purpose, file = message_from_bytes(head + request.body).get_payload()
        assert purpose.get_payload() == "batch"
        return Response({"id": self._file(file.get_payload(decode=True), file.get_filename())})

    def _create(self, body):
        rows = body.get("requests") or list(map(json.loads, self.files[body["input_file_id"]]["_content"].splitlines()))
        assert all(re.fullmatch(r"[\w-]{1,64}", row["custom_id"]) for row in rows)
        if "endpoint" in body and not body["endpoint"].startswith(self.routes_start):
            return error(400, f"The value {body['endpoint']} is not valid for endpoint")
        assert all(row.get("url", "").endswith(body.get("endpoint", "")) for row in rows)
        bodies = [row.get("body") or row["params"] for row in rows]
        tokens = sum(self.count("".join(turns_of(each))) for each in bodies)
        queued = sum(each["_tokens"] for each in self.batches.values() if "_content" not in each)
        is_full, is_anthropics = tokens + queued > (self.queue_limit or 10**12), "requests" in body
        if is_full and is_anthropics:
            return error(429, "Too many requests are in the queue")
        batch = {"id": f"batch-{next(self._ids)}", "metadata": body.get("metadata"), "_rows": rows, "_polls": 0}
        batch |= {"_tokens": tokens, "_is_anthropics": is_anthropics, "status": "validating"}
        batch["created_at"] = datetime.now(timezone.utc).isoformat() if is_anthropics else int(time.time())
        self.batches[batch["id"]] = batch
        if is_full:
            problem = {"code": "token_limit_exceeded", "message": f"Limit: {self.queue_limit:,} enqueued tokens."}
            batch |= {"status": "failed", "errors": {"data": [problem]}, "_content": ""}
        else:
            self.submitted.update(map(key_of, bodies))
        return Response({"id": batch["id"]})

    def _shown(self, entry):
        if "_rows" in entry and "_content" not in entry:
            entry["_polls"] += 1
            entry["status"] = "in_progress"
            if entry["_polls"] > self.polls or "_rows_left" in entry:
                self._finish(entry)
        shown = {name: value for name, value in entry.items() if not name.startswith("_")}
        shown |= {"status": self.spell(shown["status"])} if "status" in shown else {}
        if entry.get("_is_anthropics"):
            state, kind = ("ended", "succeeded") if "_content" in entry else ("in_progress", "processing")
            shown = shown | {"processing_status": state, "request_counts": {kind: len(entry["_rows"])}}
            del shown["metadata"], shown["status"]
        return shown

    def _finish(self, batch):
        rows, left = batch["_rows"], batch.get("_rows_left", 0)
        results = [self.result(row, number < left) for number, row in enumerate(reversed(rows))]
        batch["status"], batch["_content"] = "cancelled" if left else "completed", as_lines(results)
        for kind, is_good in (("output", True), ("error", False)) if not batch["_is_anthropics"] else ():
            if own := [each for each in results if ((each["response"] or {}).get("status_code") == 200) == is_good]:
                batch[f"{kind}_file_id"] = self._file(as_lines(own))

    def result(self, row, is_cancelled=False):
        body = row.get("body") or row["params"]
        assert "stream" not in body
        fate = "canceled" if is_cancelled else self.fate(key_of(body), self.submitted[key_of(body)])
        self.failed[key_of(body)] += bool(fate)
        bill = self.bill
        reply = fate or self.post(Request("POST", row.get("url", "/v1/messages"), {}, body, 0))
        self.bill -= (self.bill - bill) / 2
        if "params" in row:
            if isinstance(reply, str):
                return {"custom_id": row["custom_id"], "result": {"type": reply}}
            kind, name = ("succeeded", "message") if reply.status == 200 else ("errored", "error")
            return {"custom_id": row["custom_id"], "result": {"type": kind, name: reply.body}}
        if isinstance(reply, str):
            return {"custom_id": row["custom_id"], "response": None, "error": {"code": f"batch_{reply}"}}
        return {
            "custom_id": row["custom_id"],
            "response": {"status_code": reply.status, "body": reply.body},
            "error": None,
        }


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)
