# Serves a model with vLLM, and measures it once the server is healthy. From the repository's root:
#   MODEL=meta-llama/Llama-3.2-3B-Instruct docker compose -f docker/compose.yaml up --exit-code-from ruler
name: ruler

services:
  vllm:
    image: ${VLLM_IMAGE:-vllm/vllm-openai:latest}
    command:
      - ${MODEL:?Set MODEL to the model's name on Hugging Face}
      - --max-model-len=${MAX_MODEL_LEN:-32768}
      - --tensor-parallel-size=${GPUS:-1}
    environment: [HF_TOKEN]
    volumes: [models:/root/.cache/huggingface]
    shm_size: 16gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://localhost:8000/health', timeout=5)"]
      interval: 10s
      start_period: 1h  # the first start downloads the weights

  ruler:
    image: ruler
    pull_policy: build
    build: {context: .., dockerfile: docker/Dockerfile}
    depends_on:
      vllm: {condition: service_healthy}
    environment: [HF_TOKEN]
    volumes: [../results:/results]
    command:
      - --url=http://vllm:8000/v1
      - --model=${MODEL}
      - --tokenizer_path=${MODEL}
      - --tasks=${TASKS:-all}
      - --max_seq_length=${LENGTHS:-4k,32k}
      - --num_samples=${NUM_SAMPLES:-500}
      - --threads=${THREADS:-32}

volumes:
  models:
