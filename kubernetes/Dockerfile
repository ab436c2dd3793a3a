# From the repository's root: docker build --file kubernetes/Dockerfile --tag REGISTRY/refit:TAG .

ARG BASE=debian:13-slim
FROM $BASE AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 passwd python3 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home refit \
    && install --directory --owner refit --group refit /opt/refit
ENV PATH=/opt/refit/bin:$PATH NUMBA_CACHE_DIR=/opt/refit/numba

FROM runtime AS build
# TFDV's pyfarmhash has no wheel.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv
USER 10001:10001
WORKDIR /home/refit
COPY pyproject.toml constraints/tfx-1.21.txt ./
# For a GPU: --build-arg ALSO='--extra gpu'
ARG ALSO=
RUN python3 -m venv /opt/refit \
    && pip install --no-cache-dir uv \
    && uv pip install --no-cache --compile-bytecode --python /opt/refit/bin/python --constraint tfx-1.21.txt \
        --requirements pyproject.toml --extra s3 --extra gcs --extra serve $ALSO
COPY LICENSE README.md ./
COPY models models
COPY components components
COPY pipelines/refit_pipelines pipelines/refit_pipelines
RUN uv pip install --no-cache --no-deps --compile-bytecode --python /opt/refit/bin/python .
# The demo fills that cache, for the builder's processor. Numba ignores a cache that it cannot write to.
RUN NO_GCE_CHECK=true refit demo && chmod -R a+rwX "$NUMBA_CACHE_DIR"

FROM runtime
# TensorFlow's own search path lacks cuSOLVER, and GKE mounts the driver under /usr/local/nvidia.
ENV LD_LIBRARY_PATH=/opt/refit/lib/python3.13/site-packages/nvidia/cusolver/lib:/usr/local/nvidia/lib64
COPY --from=build /opt/refit /opt/refit
USER 10001:10001
WORKDIR /home/refit
ENTRYPOINT ["refit"]
