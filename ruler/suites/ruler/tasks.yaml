# The paper's tasks, in the order of summary.csv.
niah_single_1:
  description: Find one number that is hidden among copies of the same line.
  category: retrieval
  task: niah
  args: {type_haystack: repeat, type_needle_k: words, type_needle_v: numbers}
niah_single_2:
  description: Find one number that is hidden in essays.
  category: retrieval
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers}
niah_single_3:
  description: Find one UUID that is hidden in essays.
  category: retrieval
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: uuids}
niah_multikey_1:
  description: Find the number for one of four keys that are hidden in essays.
  category: retrieval
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers, num_needle_k: 4}
niah_multikey_2:
  description: Find the number for one key in a text of nothing but keys and numbers.
  category: retrieval
  task: niah
  args: {type_haystack: needle, type_needle_k: words, type_needle_v: numbers}
niah_multikey_3:
  description: Find the UUID for one key in a text of nothing but UUIDs.
  category: retrieval
  task: niah
  args: {type_haystack: needle, type_needle_k: uuids, type_needle_v: uuids}
niah_multivalue:
  description: Find all four numbers that belong to one key.
  category: retrieval
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers, num_needle_v: 4}
niah_multiquery:
  description: Find the numbers for four different keys.
  category: retrieval
  task: niah
  args: {type_haystack: essay, type_needle_k: words, type_needle_v: numbers, num_needle_q: 4}
vt:
  description: Name the five variables that one value is passed through.
  category: tracing
  task: variable_tracking
  args: {num_chains: 1, num_hops: 4}
cwe:
  description: Name the ten most common words in a long list.
  category: aggregation
  task: common_words_extraction
  args: {freq_cw: 30, freq_ucw: 3, num_cw: 10}
fwe:
  description: Name the three most frequent words in a text of made-up words.
  category: aggregation
  task: freq_words_extraction
  args: {alpha: 2.0}
qa_1:
  description: Answer a SQuAD question from one paragraph among many.
  category: qa
  task: qa
  args: {dataset: squad}
qa_2:
  description: Answer a HotpotQA question that needs two paragraphs among many.
  category: qa
  task: qa
  args: {dataset: hotpotqa}
