# The NeMo Evaluator harness: see docs/deploying.md. The wheel and the image's metadata layer both get this file.
framework:
  name: ruler
  pkg_name: ruler
  full_name: RULER
  description: Measures how much context a language model can really use.

defaults:
  # ruler-nemo reads the settings from run_config.yml, which the evaluator writes first, so no value meets a shell.
  # The two that it must be told are percent-encoded, because the rendered text goes through Jinja again.
  # The list is never rendered: it names the parameters, or the evaluator would warn that they are unused.
  command: >-
    ruler-nemo '{{ config.output_dir | urlencode }}'
    {%- if target.api_endpoint.adapter_config and target.api_endpoint.adapter_config.mode != 'client' %}
    '{{ target.api_endpoint.url | urlencode }}'
    {%- endif %}
    {%- if false %}{{ [
    config.params.extra.allow_failures, config.params.extra.allow_truncation, config.params.extra.answer_column,
    config.params.extra.answer_prefix, config.params.extra.any_host, config.params.extra.average_as_task,
    config.params.extra.baseline_length, config.params.extra.batch, config.params.extra.bracket,
    config.params.extra.budget, config.params.extra.chat_template, config.params.extra.chat_template_file,
    config.params.extra.chunk_size, config.params.extra.claimed, config.params.extra.confidence,
    config.params.extra.dataset_path, config.params.extra.difficulty, config.params.extra.distractors,
    config.params.extra.documents, config.params.extra.evidence_column, config.params.extra.extra_body,
    config.params.extra.haystack, config.params.extra.header, config.params.extra.judge_key_env,
    config.params.extra.judge_model, config.params.extra.judge_price, config.params.extra.judge_url,
    config.params.extra.keep, config.params.extra.margin, config.params.extra.max_cost,
    config.params.extra.max_evidence, config.params.extra.max_seq_length, config.params.extra.need,
    config.params.extra.no_anchor_gate, config.params.extra.no_default_key, config.params.extra.no_judge,
    config.params.extra.no_save_prompts, config.params.extra.patience, config.params.extra.price,
    config.params.extra.provider, config.params.extra.question_column, config.params.extra.questions,
    config.params.extra.questions_per_context, config.params.extra.random_seed, config.params.extra.reasoning,
    config.params.extra.reasoning_markers, config.params.extra.redo, config.params.extra.repeats,
    config.params.extra.resolution, config.params.extra.rpm, config.params.extra.run_name,
    config.params.extra.same_endpoint, config.params.extra.skip, config.params.extra.status_url,
    config.params.extra.stop, config.params.extra.stream, config.params.extra.subtasks, config.params.extra.suite,
    config.params.extra.system_prompt, config.params.extra.task_file, config.params.extra.threshold,
    config.params.extra.time, config.params.extra.tokenizer, config.params.extra.tokenizer_backend,
    config.params.extra.tolerance, config.params.extra.top_k, config.params.extra.tpm,
    config.params.extra.trust_remote_code, config.params.extra.wording, config.params.limit_samples,
    config.params.max_new_tokens, config.params.max_retries, config.params.parallelism, config.params.request_timeout,
    config.params.task, config.params.temperature, config.params.top_p
    ] }}{% endif %}
  config:
    params:
      limit_samples: null
      max_new_tokens: null
      max_retries: null
      parallelism: null
      request_timeout: 300
      temperature: 0.0
      top_p: 0.0001  # as in NVIDIA's harness, so that the same config samples the same way
      extra:
        tokenizer: null
        tokenizer_backend: hf
        max_seq_length: null
        subtasks: all
  target:
    api_endpoint:
      adapter_config:
        mode: client  # no proxy: it refuses the GETs that poll NVCF, and replays errors from its cache

# The lengths are those of NVIDIA's harness, in thousands: 4k is 4,000 here, and 4,096 in extra.max_seq_length.
evaluations:
  - name: RULER-chat
    description: The 13 tasks at the length or lengths in extra.max_seq_length.
    defaults:
      config:
        type: ruler-chat
        supported_endpoint_types: [chat]
  - name: RULER-completions
    description: The 13 tasks at the length or lengths in extra.max_seq_length.
    defaults:
      config:
        type: ruler-completions
        supported_endpoint_types: [completions]
  - name: RULER-smoke-chat
    description: A check of the set-up, with six tasks of 20 samples at 4,000 tokens.
    defaults:
      config:
        type: ruler-smoke-chat
        supported_endpoint_types: [chat]
        params: {limit_samples: 20, extra: {subtasks: smoke, max_seq_length: 4000}}
  - name: RULER-smoke-completions
    description: A check of the set-up, with six tasks of 20 samples at 4,000 tokens.
    defaults:
      config:
        type: ruler-smoke-completions
        supported_endpoint_types: [completions]
        params: {limit_samples: 20, extra: {subtasks: smoke, max_seq_length: 4000}}
  - name: RULER-search-chat
    description: The effective length, by an adaptive search up to extra.claimed.
    defaults:
      config:
        type: ruler-search-chat
        supported_endpoint_types: [chat]
  - name: RULER-search-completions
    description: The effective length, by an adaptive search up to extra.claimed.
    defaults:
      config:
        type: ruler-search-completions
        supported_endpoint_types: [completions]
  - name: RULER-doctor-chat
    description: A check of the deployment for faults in serving, in a few minutes.
    defaults:
      config:
        type: ruler-doctor-chat
        supported_endpoint_types: [chat]
  - name: RULER-doctor-completions
    description: A check of the deployment for faults in serving, in a few minutes.
    defaults:
      config:
        type: ruler-doctor-completions
        supported_endpoint_types: [completions]
  - name: RULER-frontier-chat
    description: The five tasks of the suite frontier, at the doubling lengths from 4,096 to 131,072 tokens.
    defaults:
      config:
        type: ruler-frontier-chat
        supported_endpoint_types: [chat]
        params: {extra: {suite: frontier, max_seq_length: 4k-128k}}
  - name: RULER-frontier-completions
    description: The five tasks of the suite frontier, at the doubling lengths from 4,096 to 131,072 tokens.
    defaults:
      config:
        type: ruler-frontier-completions
        supported_endpoint_types: [completions]
        params: {extra: {suite: frontier, max_seq_length: 4k-128k}}
  - name: RULER-agent-chat
    description: The seven tasks of the suite agent, at the doubling lengths from 4,096 to 131,072 tokens.
    defaults:
      config:
        type: ruler-agent-chat
        supported_endpoint_types: [chat]
        params: {extra: {suite: agent, max_seq_length: 4k-128k}}
  - name: RULER-4k-chat
    description: The 13 tasks at 4,000 tokens.
    defaults:
      config:
        type: ruler-4k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 4000}}
  - name: RULER-4k-completions
    description: The 13 tasks at 4,000 tokens.
    defaults:
      config:
        type: ruler-4k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 4000}}
  - name: RULER-8k-chat
    description: The 13 tasks at 8,000 tokens.
    defaults:
      config:
        type: ruler-8k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 8000}}
  - name: RULER-8k-completions
    description: The 13 tasks at 8,000 tokens.
    defaults:
      config:
        type: ruler-8k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 8000}}
  - name: RULER-16k-chat
    description: The 13 tasks at 16,000 tokens.
    defaults:
      config:
        type: ruler-16k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 16000}}
  - name: RULER-16k-completions
    description: The 13 tasks at 16,000 tokens.
    defaults:
      config:
        type: ruler-16k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 16000}}
  - name: RULER-32k-chat
    description: The 13 tasks at 32,000 tokens.
    defaults:
      config:
        type: ruler-32k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 32000}}
  - name: RULER-32k-completions
    description: The 13 tasks at 32,000 tokens.
    defaults:
      config:
        type: ruler-32k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 32000}}
  - name: RULER-64k-chat
    description: The 13 tasks at 64,000 tokens.
    defaults:
      config:
        type: ruler-64k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 64000}}
  - name: RULER-64k-completions
    description: The 13 tasks at 64,000 tokens.
    defaults:
      config:
        type: ruler-64k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 64000}}
  - name: RULER-128k-chat
    description: The 13 tasks at 128,000 tokens.
    defaults:
      config:
        type: ruler-128k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 128000}}
  - name: RULER-128k-completions
    description: The 13 tasks at 128,000 tokens.
    defaults:
      config:
        type: ruler-128k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 128000}}
  - name: RULER-256k-chat
    description: The 13 tasks at 256,000 tokens.
    defaults:
      config:
        type: ruler-256k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 256000}}
  - name: RULER-256k-completions
    description: The 13 tasks at 256,000 tokens.
    defaults:
      config:
        type: ruler-256k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 256000}}
  - name: RULER-512k-chat
    description: The 13 tasks at 512,000 tokens.
    defaults:
      config:
        type: ruler-512k-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 512000}}
  - name: RULER-512k-completions
    description: The 13 tasks at 512,000 tokens.
    defaults:
      config:
        type: ruler-512k-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 512000}}
  - name: RULER-1m-chat
    description: The 13 tasks at 1,000,000 tokens.
    defaults:
      config:
        type: ruler-1m-chat
        supported_endpoint_types: [chat]
        params: {extra: {max_seq_length: 1000000}}
  - name: RULER-1m-completions
    description: The 13 tasks at 1,000,000 tokens.
    defaults:
      config:
        type: ruler-1m-completions
        supported_endpoint_types: [completions]
        params: {extra: {max_seq_length: 1000000}}
