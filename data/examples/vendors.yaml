# ruler search --config vendors.yaml     (add --dry_run to check the models and see the cost)
# The keys are the flags' names. Those at the top hold for every model, and a model may set its own.
result_dir: results
max_cost: 200 # dollars, for all the models together
need: 64k # the length that you want to use. To see how far each model holds, put claimed: 128k in its place
models:
  - {url: "https://api.anthropic.com", model: claude-haiku-5-5, reasoning: true}
  - {url: "https://api.openai.com", model: gpt-6-luna, reasoning: true}
  - {run_name: acme, url: "https://acme.example/v1", model: acme-large, api_key_env: ACME_KEY, price: "1.25,10"}
  - {run_name: ours, url: "http://localhost:8000", price: 0}
