"""Files as people and other programs really leave them."""

import json

import pytest

import ruler
from tests.support.reader import read
from tests.support.results import rows, scores

SUMMARY = "0,1,2\nTasks,vt,cwe\nScore,90.0,81.5\nNulls,0/500,0/500\n"
POLISH = "Wieczorem zrobiło się chłodno, więc wróciliśmy ścieżką do domu. Żaden z nas nie mówił już o podróży {}. "
FRENCH = "We met at the café, where a naïve waiter served crème brûlée to table {}. "


@pytest.mark.parametrize(
    ("content", "word"),
    [
        ("".join(map(FRENCH.format, range(200))).encode() + b"\xff And so on.", "We met"),
        ("".join(map(POLISH.format, range(200))).encode("cp1250"), "się"),
    ],
    ids=["one stray byte", "cp1250"],
)
def test_a_haystack_is_read_rightly_or_its_encoding_is_named(run, server, tmp_path, content, word):
    (tmp_path / "text.txt").write_bytes(content)
    ran = run(tasks="niah_single_2", haystack=tmp_path / "text.txt", num_samples=1)
    assert ran.code == 0 and "text.txt is read as cp125" in ran.err and word in server.posts[0].prompt


@pytest.mark.parametrize(("name", "mean"), [("", "85.75"), ("", "85.8"), ("Avg", "85.75")])
def test_a_summarys_mean_is_no_task(tmp_path, name, mean):
    (tmp_path / "4096").mkdir()
    (tmp_path / "4096/summary.csv").write_text(SUMMARY.replace("cwe", f"cwe,{name}").replace("81.5", f"81.5,{mean}"))
    assert ruler.report(tmp_path).scores == {4096: {"vt": 90, "cwe": 81.5}}


@pytest.mark.parametrize(
    "place",
    [
        "m/synthetic/variant/{}/pred/summary.csv",
        "m/{}/summary.csv",
        "{}/m/summary.csv",
        "seq_{}/summary.csv",
        "m/synthetic/{}/500/pred/summary.csv",
        "{}_tokens/step/1000/summary.csv",
    ],
)
def test_published_layouts_are_read_wherever_a_folder_gives_the_length(tmp_path, place):
    for length in (4096, 8192):
        (path := tmp_path / place.format(length)).parent.mkdir(parents=True)
        path.write_text(SUMMARY)
    assert ruler.report(tmp_path).scores == {length: {"vt": 90, "cwe": 81.5} for length in (4096, 8192)}
    assert list(ruler.report(path).scores) == list(ruler.report(path.parent).scores) == [8192]


def test_a_summary_with_no_length_on_its_path_says_so(cli, tmp_path):
    (tmp_path / "summary.csv").write_text(SUMMARY)
    ran = cli("report", tmp_path / "summary.csv")
    assert ran.code == 2 and "gives its length" in ran.err


@pytest.mark.parametrize("fields", [("index",), ("index", "input", "outputs"), ()])
def test_ones_own_predictions_for_generated_data_are_scored(run, cli, folder, fields):
    run("generate", tasks="vt,niah_single_1")
    lines = [
        json.dumps({name: row[name] for name in fields} | {"pred": read(row["input"]) if row["index"] else "?"})
        for row in rows(folder() / "data/vt/validation.jsonl")
    ]
    (folder() / "pred").mkdir(exist_ok=True)
    (folder() / "pred/vt.jsonl").write_text("\n".join(lines))
    ran = cli("score", folder().parent.parent)
    assert ran.code == 0 and scores(folder()) == {"vt": 75} and "effective length: 0" in ran.out
    assert (folder() / "pred/vt.jsonl").read_text() == "\n".join(lines)


def test_two_folders_of_one_length_are_not_passed_over(cli, tmp_path):
    for name in ("128k", "131072"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "summary.csv").write_text(SUMMARY)
    assert "are both of length 131072" in cli("report", tmp_path).err
