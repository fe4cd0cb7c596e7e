"""The commands' work: each job runs some of the five steps, in order."""
