# The built-in tasks, in the shape that --task_file takes. The first 13 are the paper's.
niah_single_1:
  task: niah
  args: {type_haystack: repeat, type_needle_k: words, type_needle_v: numbers}
niah_single_2:
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers}
niah_single_3:
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: uuids}
niah_multikey_1:
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers, num_needle_k: 4}
niah_multikey_2:
  task: niah
  args: {type_haystack: needle, type_needle_k: words, type_needle_v: numbers}
niah_multikey_3:
  task: niah
  args: {type_haystack: needle, type_needle_k: uuids, type_needle_v: uuids}
niah_multivalue:
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers, num_needle_v: 4}
niah_multiquery:
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers, num_needle_q: 4}
vt:
  task: variable_tracking
  args: {num_chains: 1, num_hops: 4}
cwe:
  task: common_words_extraction
  args: {freq_cw: 30, freq_ucw: 3, num_cw: 10}
fwe:
  task: freq_words_extraction
  args: {alpha: 2.0}
qa_1:
  task: qa
  args: {dataset: squad}
qa_2:
  task: qa
  args: {dataset: hotpotqa}
# Confusable needles. They are not the paper's, and never count in the official average.
hard_needle:
  task: hard_needle
  args: {num_needles: 4}
hard_needle_many:
  task: hard_needle
  args: {num_needles: 4, tokens_per_needle: 512}
hard_needle_paraphrased:
  task: hard_needle
  args: {num_needles: 4, paraphrase: true}
hard_needle_absent:
  task: hard_needle
  args: {num_needles: 4, absent: true}
