"""The benchmark's own figures, written out apart from the product's tables."""

OFFICIAL_TASKS = {
    **dict.fromkeys(["niah_single_1", "niah_single_2", "niah_single_3"], "retrieval"),
    **dict.fromkeys(["niah_multikey_1", "niah_multikey_2", "niah_multikey_3"], "retrieval"),
    **dict.fromkeys(["niah_multivalue", "niah_multiquery"], "retrieval"),
    "vt": "tracing",
    "cwe": "aggregation",
    "fwe": "aggregation",
    "qa_1": "qa",
    "qa_2": "qa",
}
HARD_TASKS = ("hard_needle", "hard_needle_many", "hard_needle_paraphrased", "hard_needle_absent")
OFFICIAL_SAMPLES = 500
PAPER_LENGTHS = (4096, 8192, 16384, 32768, 65536, 131072)
BAR = 85.6
