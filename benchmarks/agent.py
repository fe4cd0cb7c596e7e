"""The suite agent's solver, its shortcuts, and what its histories are made of: python -m benchmarks.agent"""

import tempfile
from collections import Counter
from pathlib import Path

import ruler
from benchmarks.harness import MODEL, with_tools
from tests.support import agent_solver as solver


def scores(tokenizer, length, samples, step):
    with tempfile.TemporaryDirectory() as scratch:
        flags = {"suite": "agent", "max_seq_length": length, "num_samples": samples, "result_dir": scratch}
        settings = ruler.Settings(model="a", tokenizer_path=tokenizer, save_prompts=False, anchor_gate=False, **flags)
        report = ruler.run(settings, model=lambda request: solver.as_message(step(request.messages)))
        return report.scores[length], report.samples()["length"].min() / length


def shares(histories):
    """Of the characters, of the calls, and of the results."""
    calls = [call for messages in histories for call in solver.calls_with_results(messages)]
    made = (call for messages in histories for each in messages for call in each.get("tool_calls", []))
    sizes = Counter(
        results=sum(len(result) for _, _, result in calls),
        arguments=sum(len(call["function"]["arguments"]) for call in made),
        talk=sum(len(each["content"]) for messages in histories for each in messages if each["role"] != "tool"),
    )
    names = Counter(name for name, _, _ in calls)
    return {
        **{name: size / sizes.total() for name, size in sizes.items()},
        **{name: names[name] / len(calls) for name in ("bash", "edit_file", "read_file")},
        "errors": sum("error:" in result for _, _, result in calls) / len(calls),
    }


def main():
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer, histories = with_tools(MODEL, Path(scratch)), []

        def solving(messages):
            histories.append(messages)
            return solver.next_step(messages)

        print(f"| Who answers | Length | {' | '.join(solver.TASKS)} |\n{'|---' * 9}|")
        for length, samples in ((2**20, 1), (4096, 100), (2**17, 5)):
            histories.clear()
            found, fill = scores(tokenizer, length, samples, solving)
            print(
                f"| The solver; {fill:.1%} full | {length} | {' | '.join(f'{each:.0f}' for each in found.values())} |"
            )
        for name, step in solver.SHORTCUTS.items():
            for length, samples in ((4096, 100), (2**15, 25)):
                found, _ = scores(tokenizer, length, samples, step)
                print(f"| {name} | {length} | {' | '.join(f'{each:.0f}' for each in found.values())} |", flush=True)
        print("At 128K:", ", ".join(f"{name} {share:.1%}" for name, share in shares(histories).items()))


if __name__ == "__main__":
    main()
