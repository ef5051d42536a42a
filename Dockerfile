# docs/how-to/operations.md describes the build arguments, the paths and the ports.
FROM python:3.11-slim-bookworm AS base
# torch asks for the user's name, and a platform may run the image under an id that has none.
ENV PATH=/opt/rerankd/bin:$PATH \
    USER=rerankd \
    HOME=/tmp \
    HF_HOME=/var/cache/rerankd/huggingface \
    RERANKD_CACHE_DIR=/var/cache/rerankd/exports

FROM base AS build
ENV PIP_NO_CACHE_DIR=1
ARG CUDA=false
ARG TORCH_CPU_INDEX=https://download.pytorch.org/whl/cpu
# torch goes in first, at the tested release. PyPI's build is the one for CUDA, on ARM too.
RUN python -m venv /opt/rerankd && case "$CUDA" in \
        true) pip install torch==2.13.0 ;; \
        false) pip install --no-deps --index-url "$TORCH_CPU_INDEX" torch==2.13.0 ;; \
        *) echo "CUDA must be true or false" >&2; exit 1 ;; \
    esac
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY clients/python/rerankd_client clients/python/rerankd_client
COPY loadtest loadtest
COPY service/rerankd service/rerankd
RUN pip install ".[opensearch,milvus,pdf]"

FROM build AS models
ARG BAKE_MODELS=false
ARG MODELS=english
ARG RERANKERS=""
ARG EMBEDDERS=""
COPY service/deploy/bake_models.py service/deploy/not-for-serving.txt ./
# The native engine is compiled here, into /opt/rerankd, so that the image that serves needs no compiler.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
RUN mkdir -p /var/cache/rerankd && case "$BAKE_MODELS" in \
        true) python bake_models.py --models $MODELS --rerankers $RERANKERS --embedders $EMBEDDERS ;; \
        false) python bake_models.py --kernels-only ;; \
        *) echo "BAKE_MODELS must be true or false" >&2; exit 1 ;; \
    esac && chmod -R a+rX /var/cache/rerankd
# Baked models start from their exports, unless one of them runs on torch.
ARG CUDA=false
RUN if [ "$BAKE_MODELS" = true ] && [ "$CUDA" = false ] && [ ! -e /var/cache/rerankd/exports/needs-torch ]; then \
        pip uninstall --yes --requirement not-for-serving.txt; \
    fi

FROM base
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin rerankd
RUN install -d -o 10001 -g 10001 /var/cache/rerankd /data
COPY --from=models /opt/rerankd /opt/rerankd
# To the same path, since an export is found by its model's path.
COPY --from=models --chown=10001:10001 /var/cache/rerankd /var/cache/rerankd
COPY service/deploy/healthcheck.py /opt/rerankd/healthcheck.py
ENV RERANKD_HOST=0.0.0.0 \
    RERANKD_HTTP_PORT=8080
USER 10001:10001
WORKDIR /data
EXPOSE 50051 8080
# A first start may download and export the models.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["python", "/opt/rerankd/healthcheck.py"]
ENTRYPOINT ["rerankd"]
CMD ["serve"]
