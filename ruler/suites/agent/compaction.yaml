# How each tool is told when to compact, as of December 2026. None of these settings has been tried in its tool.
#
# A tool's first way whose `least` the value reaches is printed. The value is the tokens and `plus`, as a number of
# `tokens`, or as a `percent` or a `fraction` of `of` or else of the model's window. It is rounded down, and is at most
# `most`, and at most `most_of_window`. A line may have $value, $window and $reserved, which is what is left
# of `plus`.
Claude Code:
  source: https://code.claude.com/docs/en/env-vars
  ways:
    # It compacts about 33,000 tokens under this window (github.com/jojoprison/mnemo, release 1.2.16).
    - {unit: tokens, plus: 33000, least: 100000, most: 1000000, line: export CLAUDE_CODE_AUTO_COMPACT_WINDOW=$value}
    - unit: percent
      of: 100000
      least: 1
      most: 100
      line: export CLAUDE_CODE_AUTO_COMPACT_WINDOW=100000 CLAUDE_AUTOCOMPACT_PCT_OVERRIDE=$value
Codex, in config.toml:
  source: https://github.com/openai/codex/blob/main/codex-rs/protocol/src/openai_models.rs
  ways:
    - {unit: tokens, most_of_window: 0.9, line: model_auto_compact_token_limit = $value}
opencode, in the model's entry and at the top of opencode.json:
  source: https://github.com/anomalyco/opencode/blob/dev/packages/opencode/src/session/overflow.ts
  ways:
    - unit: tokens
      plus: 20000
      most_of_window: 1
      line: |-
        "limit": {"context": $window, "input": $value, "output": $reserved}
        "compaction": {"reserved": $reserved}
Roo Code:
  source: https://github.com/RooCodeInc/Roo-Code/blob/main/src/core/context-management/index.ts
  ways:
    - {unit: percent, least: 5, most: 100, line: '"autoCondenseContextPercent": $value'}
Gemini CLI, in settings.json:
  source: https://github.com/google-gemini/gemini-cli/blob/02b2885cb824fecd2f9ed666aa6c7e397fc26384/packages/core/src/services/chatCompressionService.ts
  ways:
    - {unit: fraction, least: 0.01, most: 1, line: '"model": {"compressionThreshold": $value}'}
"Anthropic's API, with the header anthropic-beta: compact-2026-01-12":
  source: https://platform.claude.com/docs/en/build-with-claude/compaction-threshold
  ways:
    - unit: tokens
      least: 50000
      line: '"context_management": {"edits": [{"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": $value}}]}'
OpenAI's Responses API:
  source: https://developers.openai.com/api/docs/guides/compaction
  ways:
    - {unit: tokens, least: 1000, line: '"context_management": [{"type": "compaction", "compact_threshold": $value}]'}
