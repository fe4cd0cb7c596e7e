graphwalks_bfs:
  description: List the nodes at one depth of a breadth-first search.
  category: graphwalks
  task: graphwalks
  args: {problem: bfs}
graphwalks_parents:
  description: List the nodes that have an edge to a given node.
  category: graphwalks
  task: graphwalks
  args: {problem: parents}
