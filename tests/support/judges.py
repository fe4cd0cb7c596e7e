"""A stand-in for a capable judge of answers about the made-up company's serials."""

import json
import re


def is_for_a_judge(prompt):
    return prompt.startswith("Grade a reply")


def pair_in(prompt):
    return json.JSONDecoder().raw_decode(prompt, prompt.index("{"))[0]


def grading(prompt):
    pair = pair_in(prompt)
    digits = re.findall(r"\d+", pair["references"][0])
    return "The digits agree.\nGRADE: CORRECT" if digits[0] in pair["reply"] else "They do not.\nGRADE: INCORRECT"
