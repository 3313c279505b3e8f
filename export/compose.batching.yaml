# docker compose -f compose.yaml -f compose.batching.yaml up
# Merges requests, which pays on a GPU. They then share their failures, so it suits clients that call the signature
# `pixels`, which no image can fail.
services:
  serving:
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/config/models.config
      - --enable_batching=true
      - --batching_parameters_file=/config/batching.config
    volumes:
      - ./batching.config:/config/batching.config:ro
