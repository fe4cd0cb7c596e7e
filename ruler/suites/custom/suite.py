"""It has no table of its own: its tasks are those of --task_file."""

from ruler.suites.suite import Suite

SUITE = Suite(name="custom", description="Your own tasks, from --task_file.", categories={"custom": "own tasks"})
