babilong_qa1:
  description: Say where a person is, from one fact.
  category: babilong
  task: babilong
  args: {task: qa1}
babilong_qa2:
  description: Say where a thing is, from two facts.
  category: babilong
  task: babilong
  args: {task: qa2}
babilong_qa3:
  description: Say where a thing was before, from three facts.
  category: babilong
  task: babilong
  args: {task: qa3}
babilong_qa4:
  description: Say which room lies in a direction from another.
  category: babilong
  task: babilong
  args: {task: qa4}
babilong_qa5:
  description: Say who gave what to whom.
  category: babilong
  task: babilong
  args: {task: qa5}
