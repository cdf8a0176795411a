name: embeddings
description: Compare, rank and group English texts by meaning, with a sentence model that all sessions share.
dependencies: [numpy>=1.26, onnxruntime>=1.20, tokenizers>=0.21, huggingface-hub>=0.30]
# Only the sidecar needs the model's libraries.
preload: [numpy]
tools: [tools.py]

sidecars:
  - name: model
    command: [model_server.py]
    port: ${MODEL_PORT:-9100}
    url_env_var: MODEL_URL
    # The first start downloads the model.
    readiness_timeout_s: 600
    env:
      HF_HUB_DISABLE_TELEMETRY: "1"
