aa_lcr:
  description: Answer a question that takes reasoning over several long documents.
  category: aa_lcr
  task: aa_lcr
