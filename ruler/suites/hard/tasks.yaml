hard_needle:
  description: Find one of four facts whose names and values look alike.
  category: hard
  task: hard_needle
  args: {num_needles: 4}
hard_needle_many:
  description: Find one look-alike fact among a number that grows with the length.
  category: hard
  task: hard_needle
  args: {num_needles: 4, tokens_per_needle: 512}
hard_needle_paraphrased:
  description: Find one of four look-alike facts when the wording varies.
  category: hard
  task: hard_needle
  args: {num_needles: 4, paraphrase: true}
hard_needle_absent:
  description: Find one of four look-alike facts, or say "unknown" when it is missing.
  category: hard
  task: hard_needle
  args: {num_needles: 4, absent: true}
  chance: 50  # what a model gets for always saying "unknown"
