"""Small files of our own in the layouts of the published data sets, and a model that answers their rows."""

import csv
import json
import random
import re
from urllib.parse import unquote

import pyarrow
import pyarrow.parquet

from tests.support.server import Response
from tests.support.vendors import turns_of

WORDS = ["river", "stone", "garden", "window", "little", "morning", "paper", "yellow", "travel", "winter"]
ROOMS = ["bathroom", "bedroom", "garden", "hallway", "kitchen", "office"]


def prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def conversation(rng, words):
    """With a word for a token, it has exactly so many, with its answer."""
    prefix, poem = f"P{rng.randrange(10**9):09}", prose(rng, 20)
    turns = ["write", poem, "again", prose(rng, words - 44), f"Prepend {prefix}"]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return {"prompt": json.dumps(messages), "answer": prefix + poem, "random_string_to_prepend": prefix, "n_needles": 2}


def write_mrcr(folder, sizes=(4096, 5000, 6000, 8192, 8193, 9000, 12000)):
    for needles in (2, 4, 8):
        rows = [conversation(random.Random(f"{needles}/{n}"), words) for n, words in enumerate(sizes)]
        for part in (0, 1):
            write_parquet(folder / f"{needles}needle/{needles}needle_{part}.parquet", rows[part::2])


def deepmind_name(edge, needles=8):
    return f"mrcr_v2p1_{needles}needle_in_({edge // 2},{edge})_dynamic_fewshot_text_style_fast.csv"


def write_deepmind(folder, edges=(8192, 16384), contexts=3, questions=4):
    rng = random.Random(0)
    for edge in edges:
        rows = []
        for _ in range(contexts):
            texts = [prose(rng, 20) for _ in range(questions)]
            transcript = "".join(f'Text {n}: "{text}"\r\n' for n, text in enumerate(texts)) + prose(rng, edge // 8)
            for n, text in enumerate(texts):
                prefix = f"D{rng.randrange(10**11):011}"
                question = f"\nUser: Prepend {prefix} to text {n}.\nAssistant:"
                rows.append([transcript + question, prefix + text, edge, question])
        with (folder / deepmind_name(edge)).open("w", newline="") as file:
            csv.writer(file).writerows([["queries", "answer", "context_len", "view_ops"], *rows])


def write_graphwalks(folder):
    def rows(*sizes):
        for problem in ("bfs", "parents"):
            for n, size in enumerate(sizes):
                nodes = [f"{problem}{n}x{each}" for each in range(n % 3)]
                prompt = f"Nodes <{', '.join(nodes)}> of {problem} {n} " + "stone " * (size // 6 - 3)
                prompt += "\nOperation:\nGo on."
                yield {"prompt": prompt, "answer_nodes": nodes, "prompt_chars": len(prompt), "problem_type": problem}

    write_parquet(folder / "graphwalks_128k_and_shorter.parquet", list(rows(600, 900, 1200, 30_000)))
    write_parquet(folder / "graphwalks_256k_to_1mil.parquet", list(rows(437_000, 1_750_000)))


def write_babilong(folder, names=("0k", "1k", "4k", "8k"), rows=6):
    rng, tasks = random.Random(0), [f"qa{n}" for n in range(1, 6)]
    for task in tasks:
        (folder / "data" / task).mkdir(parents=True)
        for name in names:
            targets = rng.choices(["Bill", "Fred", "milk"] if task == "qa5" else ROOMS, k=rows)
            content = [
                {
                    "input": f"Row {n}: Ann is in the {target}. {prose(rng, 500 * int(name[:-1]))}",
                    "question": "Where is Ann? ",
                    "target": target,
                }
                for n, target in enumerate(targets)
            ]
            (folder / f"data/{task}/{name}.json").write_text(json.dumps(content))
    (folder / "babilong").mkdir()
    each = {task: {"instruction": "Read.", "examples": "None.", "post_prompt": "Be brief."} for task in tasks}
    (folder / "babilong/prompts.py").write_text(
        "raise SystemExit\nTASK_TEMPLATE = '{instruction} {examples} {post_prompt}'\n"
        f"USER_TEMPLATE = '[{{context}}] {{question}}'\nDEFAULT_PROMPTS = {each}\n"
    )


def write_all(folder):
    folder.mkdir(exist_ok=True)
    for write in (write_mrcr, write_deepmind, write_graphwalks, write_babilong):
        write(folder)
    return folder


def serving(folder):
    """Files under a revision's hash, or under the bucket's name."""

    def get(request):
        path = folder / re.split(r"/[0-9a-f]{40}/|^/mrcr_v2/", unquote(request.path))[-1]
        return Response(path.read_bytes()) if path.is_file() else Response("Not Found", 404)

    return get


def answering(request):
    *earlier, last = turns_of(request.body)
    if earlier:
        return last.split()[1] + earlier[1]
    if asked := re.search(r"Prepend (\w+) to text (\d+)", last):
        return asked[1] + re.search(f'Text {asked[2]}: "(.*)"', last)[1]
    if nodes := re.match("Nodes <(.*?)>", last):
        return f"Easy.\nFinal Answer: [{nodes[1]}]"
    return "".join(re.findall(r"Ann is in the \w+\.", last)) or "?"
