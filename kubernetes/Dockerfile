# From the repository's root: docker build --file kubernetes/Dockerfile --tag REGISTRY/refit:TAG .

# Any Debian 13.
ARG BASE=debian:13-slim
FROM $BASE AS runtime
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 passwd python3 tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home refit
# TensorFlow's own search path lacks cuSOLVER, and GKE mounts the driver under /usr/local/nvidia.
ENV PATH=/opt/refit/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/numba \
    LD_LIBRARY_PATH=/opt/refit/lib/python3.13/site-packages/nvidia/cusolver/lib:/usr/local/nvidia/lib64
WORKDIR /home/refit
ENTRYPOINT ["refit"]

FROM runtime AS tools
# TFDV's pyfarmhash has no wheel.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && python3 -m venv /opt/refit \
    && pip install --no-cache-dir --target /opt/uv uv
ENV PATH=$PATH:/opt/uv/bin UV_PYTHON=/opt/refit/bin/python UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1

FROM tools AS libraries
COPY pyproject.toml constraints/tfx-1.21.txt ./
# More arguments of `uv pip install`. For a GPU: --build-arg ALSO='--extra gpu'
ARG ALSO=
# What is deleted serves only to compile against these libraries, to debug them or to test them.
RUN uv pip install --constraint tfx-1.21.txt --requirements pyproject.toml --extra s3 --extra gcs --extra serve $ALSO \
    && uv pip uninstall libclang \
    && cd /opt/refit/lib/python3.13/site-packages \
    && du -sm /opt/refit \
    && rm -r tensorflow/include pyarrow/include \
    && find matplotlib numba pandas pyarrow scipy sklearn -type d -name tests -prune -exec rm -r {} + \
    && strip --strip-unneeded tensorflow/libtensorflow_*.so.2

FROM tools AS package
COPY . .
RUN uv pip install --no-deps --prefix /package .

FROM runtime
COPY --from=libraries /opt/refit /opt/refit
# A layer of its own, so that a new Refit with the same libraries is a small push.
COPY --from=package /package /opt/refit
# The demo proves the image, and fills the cache for the builder's processor. Numba ignores a cache that it cannot write.
RUN HOME=/tmp NO_GCE_CHECK=true refit demo && chmod -R a+rwX "$NUMBA_CACHE_DIR" && find /tmp -mindepth 1 -delete
USER 10001:10001
