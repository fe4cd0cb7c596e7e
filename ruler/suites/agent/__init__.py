"""The suite `agent`: long histories of tool calls, each with one right next step."""
