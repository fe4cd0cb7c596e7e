nth_reply:
  description: Repeat the nth of several replies to the same request in a long conversation.
  category: frontier
  task: nth_reply
graph_walk:
  description: List the nodes at a given distance from a node, in a shuffled list of edges.
  category: frontier
  task: graph_walk
tally:
  description: Sort one person's notes by their subject, and then count or compare them.
  category: frontier
  task: tally
state_tracking:
  description: Follow a parcel from hand to hand through scattered events.
  category: frontier
  task: state_tracking
implied_needle:
  description: Find a fact that shares no content word with the question.
  category: frontier
  task: implied_needle
