"""How often the grading agrees with people's labels, on EVOUNA and FinanceBench.

    python -m benchmarks.grading --evouna QA-Eval/ --financebench financebench/

Give clones of github.com/wangcunxiang/QA-Eval and github.com/patronus-ai/financebench. The questions are split in two
by their hash. The rules were written on the half `develop`, and the docs give the half `report`.

To measure a judge too, add `--write_prompts FILE`. It gets the judge's prompts for 50 replies of each set that the
rules leave open, as lines of JSON. Have the judge answer each, write lines with the `id` and the `reply`, and give
that file as `--judge_replies`.
"""

import argparse
import json
import random
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ruler.suites.grading.judging import Pair, grade_in, usual_prompt
from ruler.suites.grading.rules import ruling

JUDGED_PER_SET = 50


@dataclass
class Labelled:
    group: str
    question: str
    references: list[str]
    reply: str
    is_right: bool

    @property
    def half(self):
        return "report" if zlib.crc32(self.question.encode()) % 2 else "develop"


def rows(path):
    return map(json.loads, path.read_text().splitlines())


def evouna(folder):
    """Its authors leave out the questions that they found improper, and so does this."""
    for name, group in (("TQ", "EVOUNA, TriviaQA"), ("NQ", "EVOUNA, Natural Questions")):
        for row in json.loads((folder / "EVOUNA" / f"{name}.json").read_text()):
            for model in ("fid", "gpt35", "chatgpt", "gpt4", "newbing"):
                reply, label = row[f"answer_{model}"], row[f"judge_{model}"]
                if not row["improper"] and isinstance(label, bool):
                    yield Labelled(group, row["question"], str(row["golden_answer"]).split("/"), str(reply), label)


def financebench(folder):
    """With each answer as the question sheet words it, which is what a user would give."""
    sheet = {row["financebench_id"]: row["answer"] for row in rows(folder / "data/financebench_open_source.jsonl")}
    for path in sorted(folder.glob("results/*.jsonl")):
        for row in rows(path):
            group = f"FinanceBench, {'in words' if isinstance(row['gold_answer'], str) else 'numeric'}"
            references, is_right = [sheet[row["financebench_id"]]], row["label"] == "Correct Answer"
            yield Labelled(group, row["question"], references, str(row["model_answer"]), is_right)


def for_the_judge(groups):
    """A seeded draw, in a mixed order. A reply's id is its place in the list."""
    rng, drawn = random.Random(0), []
    for pairs in groups.values():
        drawn += rng.sample([each for each, ruled in pairs if not ruled.is_sure], JUDGED_PER_SET)
    return rng.sample(drawn, len(drawn))


def write_prompts(path, drawn):
    prompts = (usual_prompt(Pair(each.question, each.references, each.reply.strip())) for each in drawn)
    path.write_text("".join(json.dumps({"id": place, "prompt": text}) + "\n" for place, text in enumerate(prompts)))


def judges_agreement(path, drawn):
    """By set. A reply that has no grade counts as a disagreement."""
    grades, agrees = {row["id"]: grade_in(row["reply"]) for row in rows(path)}, defaultdict(list)
    for place, each in enumerate(drawn):
        agrees[each.group].append(bool(grades.get(place)) and grades[place][0] == each.is_right)
    return {name: fmean(flags) for name, flags in agrees.items()}


def print_table(groups, judge):
    print("| Set | Replies | Rules decide | They then agree | All, with no judge | The judge agrees | All, with it |")
    print("|---|---|---|---|---|---|---|")
    for name, pairs in groups.items():
        sure = fmean(ruled.is_sure for _, ruled in pairs)
        agree = fmean(ruled.score == each.is_right for each, ruled in pairs if ruled.is_sure)
        alone = fmean(ruled.score == each.is_right for each, ruled in pairs)
        judged = f"{judge[name]:.0%} | {sure * agree + (1 - sure) * judge[name]:.1%}" if judge else "- | -"
        print(f"| {name} | {len(pairs):,} | {sure:.1%} | {agree:.1%} | {alone:.1%} | {judged} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--evouna", type=Path, required=True)
    parser.add_argument("--financebench", type=Path, required=True)
    parser.add_argument("--half", choices=["develop", "report"], default="report")
    parser.add_argument("--write_prompts", type=Path)
    parser.add_argument("--judge_replies", type=Path)
    args = parser.parse_args()
    groups = defaultdict(list)
    for each in [*evouna(args.evouna), *financebench(args.financebench)]:
        if each.half == args.half:
            groups[each.group].append((each, ruling(each.question, each.references, each.reply)))
    drawn = for_the_judge(groups)
    if args.write_prompts:
        write_prompts(args.write_prompts, drawn)
    print_table(groups, args.judge_replies and judges_agreement(args.judge_replies, drawn))


if __name__ == "__main__":
    main()
