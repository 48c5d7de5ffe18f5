# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu  -t avgaze:cpu  .
#   docker build -f docker/Dockerfile --target cuda -t avgaze:cuda .

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/avgaze/bin:$PATH \
    HOME=/home/avgaze \
    USER=avgaze \
    PYTHONUNBUFFERED=1 \
    PIP_NO_CACHE_DIR=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    DO_NOT_TRACK=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false
RUN useradd --uid 1000 --create-home avgaze && install -d -o avgaze /data
COPY . /opt/source
RUN python -m venv /opt/avgaze && pip install -c /opt/source/constraints.txt '/opt/source[accurate,ray]'
# The home is open to any user, so that `--user` can match the owner of a mounted folder.
RUN avgaze weights --fetch && chmod -R a+rwX "$HOME"
WORKDIR /data
ENTRYPOINT ["avgaze"]
CMD ["--help"]

# PyPI's torch brings its own CUDA libraries; the host gives only the driver.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    HF_HOME=/teachers/huggingface \
    TORCH_HOME=/teachers/torch
# face-alignment writes opencv-python, which needs libGL, over the headless build.
RUN pip install -c /opt/source/constraints.txt '/opt/source[paper,train]' \
    && pip install -c /opt/source/constraints.txt --force-reinstall --no-deps opencv-python-headless \
    && install -d -m 1777 /teachers
USER 1000

FROM base AS cpu
USER 1000
