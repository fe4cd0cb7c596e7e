# Known faults of deployments, from public reports. A remedy is that of the server with this provider's name, or `any`.
truncation:
  name: silent truncation
  report: https://github.com/ollama/ollama/issues/3839
  remedies:
    ollama: Raise OLLAMA_CONTEXT_LENGTH, or the model's num_ctx.
    lmstudio: Load the model with a longer context, and set its overflow policy to stop at the limit.
    openrouter: Turn off the context-compression plugin, and pin one vendor.
    any: Raise the server's context size, and see whether a proxy in front of it shortens prompts.
wrong_window:
  name: a listed window that is larger than the real one
  report: https://github.com/vllm-project/vllm/issues/40302
  remedies:
    vllm: Upgrade, and set --max-model-len to a length that works.
    llamacpp: Set -c to a size that fits in memory. Slots divide it among them.
    any: List a window that works, and check each gateway's limit on the size of a request.
hang:
  name: a request that waits for more cache than there is
  report: https://github.com/vllm-project/vllm/issues/39734
  remedies:
    vllm: Lower --max-model-len, or give the cache more memory.
    any: Lower the window, or give the cache more memory.
cliff:
  name: a kernel, or a later chunk of the prefill, that goes wrong past one length
  report: https://github.com/vllm-project/vllm/issues/52109
  remedies:
    vllm: Upgrade, or raise --max-num-batched-tokens. If the cliff moves with that, the chunks are at fault.
    llamacpp: Drop any --rope-freq-base, --rope-freq-scale and --rope-scaling. Then try another -ub, and -fa off.
    any: Upgrade, or try another attention backend. Until then, set the window under the cliff.
rope:
  name: wrong RoPE settings
  report: https://github.com/vllm-project/vllm/issues/27414
  remedies:
    any: Use the model's own RoPE base and scaling, and set the window explicitly.
sliding_window:
  name: a sliding window on layers that should see everything
  report: https://github.com/vllm-project/vllm/issues/49795
  remedies:
    llamacpp: Drop any --rope-freq-base, --rope-freq-scale and --rope-scaling, and try --swa-full.
    any: Upgrade, compare the attention and RoPE settings with the model's own, and turn off any eviction from the cache.
remainder:
  name: an error at one remainder of the length
  report: https://github.com/vllm-project/vllm/issues/55927
  remedies:
    any: No fix is known. Try another release or attention backend, and report it with the saved request.
cache_corruption:
  name: a prefix cache that holds wrong state
  report: https://github.com/vllm-project/vllm/issues/47194
  remedies:
    vllm: Turn off speculative decoding. If that does not help, add --no-enable-prefix-caching.
    any: Turn off speculative decoding, or else the prefix cache.
no_cache_hits:
  name: a prefix cache that is off, or never hits
  report: https://github.com/vllm-project/vllm/issues/45238
  remedies:
    vllm: Add --enable-prefix-caching. For a hybrid model, try --prefix-match-unit.
    llamacpp: Drop --no-cache-prompt.
    any: Turn on the prefix cache, and route a repeated prefix to one replica.
  note: Answers stay right. If you mean it to be off, add --skip cache_speed.
shared_cache:
  name: slots that share a cache which holds only one window
  remedies:
    llamacpp: Raise -c to the slots times the window, lower -np, or drop --kv-unified.
    any: Give the cache more memory, or let fewer requests run at once.
batch_corruption:
  name: wrong state in a batch of requests
  report: https://github.com/vllm-project/vllm/issues/27414
  remedies:
    any: Upgrade, and until then serve one request at a time.
leak:
  name: cache state that crosses between requests
  report: https://github.com/ml-explore/mlx-lm/issues/965
  remedies:
    llamacpp: Serve one request at a time, with -np 1, and upgrade.
    any: Serve one request at a time, and upgrade.
  note: One user's text can reach another.
missed_end:
  name: an end-of-turn token that does not stop the reply
  report: https://github.com/Blaizzy/mlx-vlm/pull/2112
  remedies:
    llamacpp: Drop --ignore-eos, and check the end token in the GGUF file.
    any: Add the chat template's end token to the stop tokens, or upgrade.
