"""How well lengths are kept with no tokenizer and no counting route: python -m benchmarks.calibration [TOKENIZER...]"""

import sys
import tempfile
from pathlib import Path
from statistics import fmean

import ruler
from ruler.text.tokenizers import load_tokenizer
from tests.support.vendors import Vendor

# The first three were looked at when the estimate was designed, with other seeds. The last was not.
TOKENIZERS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "FacebookAI/xlm-roberta-base",
    "google-bert/bert-base-multilingual-cased",
]
SAMPLES = {4096: 200, 131072: 10}


def measure(name, length, samples):
    """Each task's prompts as shares of the length, by the server's count; and the tokens of the probes."""
    tokenizer = load_tokenizer(name, "openai" if name.endswith("_base") else "hf")
    with tempfile.TemporaryDirectory() as scratch, Vendor(tokenizer.count, lambda prompt: "?") as vendor:
        scope = {"max_seq_length": length, "num_samples": samples, "save_prompts": False, "result_dir": Path(scratch)}
        report = ruler.run(
            ruler.Settings(url=vendor.url, model="no such model", random_seed=3, **scope), progress=ruler.Progress()
        )
        frame, read = report.samples(), report.to_dict()["models"][0]["cost"]["input_tokens"]
    limits = dict(zip(frame.task, (vendor.limits[digest] for digest in frame.prompt_sha256), strict=True))
    fills = {task: list((rows.input_tokens + limits[task]) / length) for task, rows in frame.groupby("task")}
    return fills, read - frame.input_tokens.sum()


def main():
    print("| The server's tokenizer | Length | Prompts over the length | Lowest mean fill | `fwe` | Tokens of probes |")
    for name in sys.argv[1:] or TOKENIZERS:
        for length, samples in SAMPLES.items():
            fills, probes = measure(name, length, samples)
            every = [fill for each in fills.values() for fill in each]
            over = {task: sum(fill > 1 for fill in each) for task, each in fills.items() if max(each) > 1}
            few_words, lowest = fmean(fills.pop("fwe")), min(fills, key=lambda task: fmean(fills[task]))
            excess = f", by up to {max(every) - 1:.1%} ({', '.join(over)})" if over else ""
            print(
                f"| {name} | {length:,} | {sum(over.values())} of {len(every):,}{excess} | "
                f"{fmean(fills[lowest]):.1%} ({lowest}) | {few_words:.0%} | {probes:,} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
