# ruler --task_file data/examples/tasks.yaml --tasks custom ...
vt_two_chains:
  task: variable_tracking
  args:
    num_chains: 2
    num_hops: 6
    type_haystack: essay

niah_eight_values:
  task: niah
  args:
    type_haystack: essay
    type_needle_k: words
    type_needle_v: uuids
    num_needle_v: 8

handbook:
  task: qa
  args:
    dataset: questions.jsonl  # beside this file
