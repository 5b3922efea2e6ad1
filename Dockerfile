# docker build --target cpu  -t penwatch:0.1.0 .        every nightly step, and the MLflow server
# docker build --target cuda -t penwatch:0.1.0-cuda .   adds PyTorch, for GPU detection and training

FROM python:3.14-slim-bookworm AS base
# Ray's pods start through bash, and KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /tmp --no-create-home penwatch
# Only /tmp need be writable.
ENV PATH=/opt/penwatch/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 RAY_USAGE_STATS_ENABLED=0 \
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
# A login shell, as KubeRay uses, would reset PATH.
RUN echo 'PATH=/opt/penwatch/bin:$PATH' > /etc/profile.d/penwatch.sh
WORKDIR /tmp
CMD ["penwatch", "--help"]

FROM python:3.14-slim-bookworm AS build
RUN pip install --no-cache-dir uv
# Without bytecode, every Ray worker starts two to three times slower.
ENV UV_PROJECT_ENVIRONMENT=/opt/penwatch UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_FROZEN=1 \
    UV_NO_DEV=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock ./

FROM build AS build-cpu
RUN uv sync --extra kubeflow --no-install-project
COPY . .
RUN uv sync --extra kubeflow --no-editable

FROM build AS build-cuda
RUN uv sync --all-extras --no-install-project
COPY . .
RUN uv sync --all-extras --no-editable
# Pods that train or bootstrap then need no access to Hugging Face.
RUN HF_HOME=/opt/penwatch/huggingface /opt/penwatch/bin/python -c \
    "from penwatch.architectures.compact import Compact; Compact(1).load_pretrained_weights(); \
    from penwatch.bootstrap.backbone import Backbone; Backbone('cpu')"

# PyTorch's wheels include the CUDA libraries, and the node provides the driver.
FROM base AS cuda
COPY --from=build-cuda /opt/penwatch /opt/penwatch
ENV HF_HOME=/opt/penwatch/huggingface HF_HUB_OFFLINE=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM base AS cpu
COPY --from=build-cpu /opt/penwatch /opt/penwatch
USER 10001
