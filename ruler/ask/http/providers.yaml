# All that differs between servers. The fields and their defaults are those of `Provider` in providers.py.
providers:
  generic:
    poll_window: true  # it may be NVCF behind another name; the header is harmless elsewhere
    window: [models, tgi_info, ollama_ps]
    tokenize: [vllm, llamacpp, tgi, anthropic, openai]
  nvcf-llm:  # NVCF's LLM gateway, which rebuilds each request from the fields that it knows
    url: '^https?://llm\.invocation\.'
    key_variable: NVIDIA_API_KEY
    key_hosts: '(.+\.)?(api|nvcf)\.nvidia\.com'
    prefill: null
    window: []
    characters_per_token: 4
    forwards: [frequency_penalty, include_reasoning, logit_bias, logprobs, metadata, parallel_tool_calls,
      presence_penalty, prompt_cache_key, reasoning, reasoning_effort, reasoning_format, response_format, seed,
      service_tier, stop, store, stream, stream_options, temperature, text, tool_choice, top_logprobs, top_p, user]
    penalties: &openai_penalties {frequency_penalty: 0, presence_penalty: 0}
  nvcf:
    url: '^https?://([^/]*\.)?(api\.nvidia\.com|nvcf\.nvidia\.com)[:/]|/v2/nvcf/|^https?://[^/]*\.invocation\.'
    key_variable: NVIDIA_API_KEY
    key_hosts: '(.+\.)?(api|nvcf)\.nvidia\.com'
    poll_window: true
    holds_requests: true
    window: []
  openai:
    url: '^https://([^/]*\.)?api\.openai\.com/'
    base: /v1
    key_variable: OPENAI_API_KEY
    key_hosts: '(.+\.)?api\.openai\.com'
    vendor: openai
    has_hub_models: false
    tokenize: [openai]
    batch_modes: [chat, responses, completion]
    cache_keys: [prompt_cache_key]
    chat_limit_field: max_completion_tokens
    prefill: null
    refuses: [top_k]
    window: []
  azure:
    url: '^https://[^/]*\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)/|/openai/deployments/'
    base: /openai/v1
    vendor: azure
    hides_model_names: true
    key_header: api-key
    batch_modes: [chat, responses]
    batch_prefixes: [[/v1, /v1], ["", /v1], ["", ""]]  # its documents have shown each of these
    cache_keys: [prompt_cache_key]
    chat_limit_field: max_completion_tokens
    prefill: null
    refuses: [top_k]
    window: []
  gemini:
    url: '^https://generativelanguage\.googleapis\.com/|/v1beta/openai(/|$)'
    base: /v1beta/openai
    key_variable: GEMINI_API_KEY
    key_hosts: 'generativelanguage\.googleapis\.com'
    vendor: google
    has_hub_models: false
    tokenize: [gemini]
    prefill: null
    refuses: [seed, top_k]
    window: []
  vertex:
    url: '^https://[^/]*aiplatform\.googleapis\.com/|/endpoints/openapi(/|$)'
    vendor: google
    window: []
  bedrock:
    url: '^https://bedrock-(runtime|mantle)\.[^/]*\.(amazonaws\.com|api\.aws)/'
    base: /openai/v1
    vendor: aws
    window: []
  anthropic:
    url: '^https://api\.anthropic\.com/'
    base: /v1
    key_variable: ANTHROPIC_API_KEY
    key_hosts: 'api\.anthropic\.com'
    vendor: anthropic
    has_hub_models: false
    tokenize: [anthropic]
    prefill: {}
    trim_prefill: true
    refuses: [seed]
    caches_chat: false
    batch_modes: [messages]
    window: [anthropic_model]
  openrouter:
    url: '^https://([^/]*\.)?openrouter\.ai/'
    base: /api/v1
    key_variable: OPENROUTER_API_KEY
    key_hosts: 'openrouter\.ai'
    vendor: openrouter
    cache_marker: cache_control
    cache_keys: [session_id]
    prefill: {}
    body: {plugins: [{id: context-compression, enabled: false}]}  # or it cuts the middle out of long prompts
  vllm:
    owner: vllm
    tokenize: [vllm]
    penalties: &vllm_penalties {<<: *openai_penalties, repetition_penalty: 1}
  nim: {owner: system, tokenize: [vllm], penalties: *vllm_penalties}
  sglang: {owner: sglang, tokenize: [vllm], penalties: *vllm_penalties}
  tensorrt-llm: {owner: tensorrt_llm, prefill: null, window: []}
  tgi: {prefill: {}, window: [tgi_info], tokenize: [tgi]}
  llamacpp:
    owner: llamacpp
    prefill: {}
    window: [models, llamacpp_props]
    tokenize: [llamacpp]
    penalties: {<<: *openai_penalties, repeat_penalty: 1}
  lmstudio:
    owner: organization_owner
    window: [lmstudio_models]
    loads_on_demand: true
    penalties: {<<: *openai_penalties, repeat_penalty: 1}
  ollama:
    url: '^https?://[^/]*:11434/'
    owner: library
    prefill: null  # it may drop the whole user message instead
    refuses: [top_k]
    window: [ollama_ps]
    loads_on_demand: true
    penalties: *openai_penalties

# Where a server publishes its context size. `route` starts at the server's root, or with `./` beside the chat route.
# `list` names a list of models to find ours in; `fields` are dotted paths, of which the smallest value counts.
# `implies` names the provider that a route gives away. `of_any_vendor` are the fields that do not hold for a request
# that pins one of a router's vendors. `names` are the fields that say which model is loaded, the most exact first.
# An adapter's entry has the window of its `parent`. `speaks` names the wire format whose headers a route needs.
windows:
  models:
    route: ./models
    list: data
    fields: [max_model_len, meta.n_ctx, context_length, top_provider.context_length, max_input_tokens]
    of_any_vendor: [context_length, top_provider.context_length]
    names: [root, id]
  anthropic_model: {route: "./models/{model}", speaks: messages, fields: [max_input_tokens]}
  tgi_info: {route: /info, fields: [max_total_tokens], names: [model_id], implies: tgi}
  llamacpp_props: {route: /props, fields: [default_generation_settings.n_ctx]}
  ollama_ps: {route: /api/ps, list: models, by_name_only: true, fields: [context_length], implies: ollama}
  lmstudio_models: {route: /api/v0/models, list: data, by_name_only: true, fields: [loaded_context_length]}

# How a server counts a text. In `body`, TEXT and MODEL are filled in. `count` is the field with the count or the tokens.
# A provider lists its own under `tokenize`, and --tokenizer_type can name one.
tokenizers:
  vllm: {route: /tokenize, body: {model: MODEL, prompt: TEXT}, count: count}
  llamacpp: {route: /tokenize, body: {model: MODEL, content: TEXT}, count: tokens}
  tgi: {route: /tokenize, body: {model: MODEL, inputs: TEXT}, count: ""}
  anthropic:
    route: ./messages/count_tokens
    speaks: messages
    body: {model: MODEL, messages: [{role: user, content: TEXT}]}
    count: input_tokens
  openai: {route: ./responses/input_tokens, body: {model: MODEL, input: TEXT}, count: input_tokens}
  gemini:
    route: /v1beta/models/{model}:countTokens
    key_header: x-goog-api-key
    body: {contents: [{role: user, parts: [{text: TEXT}]}]}
    count: totalTokens

# OpenAI's newer models charge for writing every prompt to their cache, unless a request opts out. The older ones refuse
# that field. Where a model's name does not say which it is, the field is tried.
cache_writes:
  opt_out: {prompt_cache_options: {mode: explicit}}
  newer: '(.*[/.])?gpt-(5\.([6-9]|\d\d)|[6-9]|[1-2]\d)'
  older: '(.*[/.])?(gpt-|o\d|chatgpt)'
  marker: prompt_cache_breakpoint  # after the opt-out, only what has this is cached

# The fields that mark a text part as the end of what is to be cached.
cache_markers:
  cache_control: {type: ephemeral}
  prompt_cache_breakpoint: {mode: explicit}

# Kimi's models imitate the ids of earlier calls, and their servers parse only this shape.
call_ids: {models: 'kimi', shape: 'functions.{name}:{index}'}

# What a server may want of an agent's earlier turns, which is added once its refusal has these words.
history_fields:
  reasoning_content: reasoning_content
  thought_signature: thought.?signature

# What a finish reason means, by how it starts.
finish_reasons:
  cut_off: [length, max_tokens, max_output_tokens, model_length, model_context_window]
  filtered: [content_filter, refusal, safety, sensitive]
  abandoned: [reasoning_deadline_exceeded]
  failed: [error, abort, insufficient_system_resource, network_error, server_error, internal, timeout, cancel, fail]

# Patterns in an error's message, code or type, matched without regard to case.
phrases:
  bad_key: [api key not valid, api_key_invalid, valid api key, invalid_api_key, authentication_error]
  no_credit:
    - insufficient_quota
    - credit_balance_exhausted
    - (organization|project)_(usage|spend)_limit_exceeded
    - enforced_spend_limit_reached
    - credit balance is too low
    - reached your specified .*usage limits
    - spend(ing)? limit
  credit_on_hold: [in.flight]  # for requests in flight, and free again when they end
  cut_off: [could not finish the message because max_tokens]
  daily_quota: ['"quotaId": "[^"]*PerDay']
  over_rate_limit: [request too large for, required for long context]
  late: ['timed? ?out', deadline exceeded]
  unconnected: ['connect(ion)? (error|time|fail)', queue]  # so that no model ran
  body_too_large: [payload is below]
  too_long:
    - context_length_exceeded
    - exceed_context_size_error
    - maximum context length
    - input tokens exceed the configured limit
    - string too long
    - longer than the (maximum model|model's context|context) length
    - context length is only
    - max_tokens must be at least \d+\D+-\d
    - exceeds the maximum allowed length
    - max_completion_tokens is too large
    - exceeds the available context size
    - tokens \+ `max_new_tokens` must be <=
    - must have less than \d+ tokens
    - should not exceed max_num_tokens
    - exceeds maximum input length
    - exceeds the maximum number of tokens allowed
    - only supports up to \d
    - prompt is too long
    - input exceeds the context window
    - exceed context limit
    - the model takes at most \d
    - input is too long
    - exceed model maximum
    - greater than the context length
    - loaded with context length of only
    - n_keep \(\d+\) >= n_ctx
  # The group is the window.
  window:
    - '"n_ctx": (\d{1,12})'
    - '(?:context length is(?: only)?|context length of(?: only)?|model length of|configured limit of|takes at most|only supports up to|supports at most|must be <=|must have less than) (\d[\d,]{0,15})'
    - (?:context length|context size|allowed length|tokens allowed|max_num_tokens|maximum input length|model maximum|n_ctx) \((\d{1,12})
    - '(?:prompt is too long|exceed context limit)[^>]*> (\d{1,12})'
  filtered:
    - content_filter
    - content_policy_violation
    - content management policy
    - invalid_prompt
    - prohibited_content
    - (input|prompt|content) was flagged
    - content exists risk
    - data_?inspection_?failed
    - (inappropriate|unsafe or sensitive) content
    - considered high risk
    - (by|failed|requires) (content )?moderation
  outage: [degraded function cannot be invoked, overloaded, loading model]
  unknown_model:
    - model_not_found
    - deploymentnotfound
    - not a valid model
    - (unknown|invalid|no such) model
    - model\b.{0,100}(not found|does not exist)
    - server is pinned to
  no_tool_parser: [enable-auto-tool-choice, tool-call-parser]
  no_jinja: [--jinja]
  tools_need_responses: ['tools.{0,200}/v1/responses']
  no_tools: ['(does not|doesn.t) support (tools|tool|function)', 'no endpoints found that support tool']
  no_prefill:
    - assistant message prefill
    - prefill(ing)? is (incompatible|not supported)
    - continue_final_message
    - add_generation_prompt
    - last message must
  unsupported: [unsupported, not support, unknown, unexpected, unrecognized, extra.forbidden, not permitted, not allowed]
