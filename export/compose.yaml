# EXPORT=/absolute/path/to/export docker compose up
# The server does not merge requests, since one damaged file would fail all those of its batch.
services:
  serving:
    image: tensorflow/serving:${SERVING_VERSION:-2.20.0}
    entrypoint: tensorflow_model_server
    command:
      - --port=8500
      - --rest_api_port=8501
      - --model_config_file=/config/models.config
    ports:  # this machine only, because the server has no authentication
      - 127.0.0.1:8500:8500
      - 127.0.0.1:8501:8501
    volumes:
      - ${EXPORT:?set EXPORT to the folder that keras-resnet export wrote}/saved_model:/models/resnet:ro
      - ./models.config:/config/models.config:ro
