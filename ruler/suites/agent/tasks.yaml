# The first and the last need nothing from the history, so their chance level is the highest that a task can have.
agent_call:
  description: Deploy the version that the last request names. It is the anchor.
  category: agent_steps
  task: agent_call
  chance: 90
agent_carry:
  description: Restore a snapshot by the id that an old result gave.
  category: agent_steps
  task: agent_carry
agent_latest:
  description: Probe the port that was last set with success.
  category: agent_steps
  task: agent_latest
agent_edit:
  description: Edit a file that has changed since it was read, quoting its current text.
  category: agent_steps
  task: agent_edit
agent_rule:
  description: Follow a rule from earlier in the history, with no reminder.
  category: agent_steps
  task: agent_rule
agent_remaining:
  description: Patch exactly the hosts that are left, after failures and retries.
  category: agent_steps
  task: agent_remaining
agent_abstain:
  description: Ask for an account number that was never given, where similar customers have one.
  category: agent_steps
  task: agent_abstain
  chance: 90
