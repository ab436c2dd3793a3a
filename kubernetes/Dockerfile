# From the repository's root: docker build --file kubernetes/Dockerfile --tag REGISTRY/refit:TAG .

# Any Debian 13.
ARG BASE=debian:13-slim
FROM $BASE
# TensorFlow's own search path lacks cuSOLVER, and GKE mounts the driver under /usr/local/nvidia.
ENV PATH=/opt/refit/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/numba \
    LD_LIBRARY_PATH=/opt/refit/lib/python3.13/site-packages/nvidia/cusolver/lib:/usr/local/nvidia/lib64
ENTRYPOINT ["refit"]
# More Debian packages. To submit to Flink or Spark: --build-arg PACKAGES=default-jre-headless
ARG PACKAGES=
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libgomp1 passwd python3 tzdata $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home refit
WORKDIR /home/refit

# The libraries are one layer, so a new Refit with the same libraries is a small push.
COPY pyproject.toml constraints/tfx-1.21.txt /usr/src/refit/
# More arguments of `uv pip install`. For a GPU: --build-arg ALSO='--extra gpu'
ARG ALSO=
# TFDV's pyfarmhash has no wheel, hence the compiler. What is deleted serves only to build, debug or test libraries.
RUN tools='g++ python3-dev python3-venv' \
    && apt-get update && apt-get install --yes --no-install-recommends $tools \
    && python3 -m venv /opt/refit \
    && pip install --no-cache-dir uv \
    && uv pip install --no-cache --compile-bytecode --python /opt/refit/bin/python --directory /usr/src/refit \
        --constraint tfx-1.21.txt --requirements pyproject.toml \
        --extra events --extra s3 --extra gcs --extra serve --extra pretrained $ALSO \
    && pip uninstall --quiet --yes libclang uv \
    && cd /opt/refit/lib/python3.13/site-packages \
    && rm -r tensorflow/include pyarrow/include \
    && find matplotlib numba pandas pyarrow scipy sklearn -type d -name tests -prune -exec rm -r {} + \
    && strip --strip-unneeded tensorflow/libtensorflow_*.so.2 \
    && apt-get purge --yes --auto-remove -o APT::AutoRemove::SuggestsImportant=false $tools \
    && rm -rf /var/lib/apt/lists/*

COPY . /usr/src/refit
# The demo proves the image, and fills Numba's cache for the builder's processor. Numba must be able to write there.
RUN pip install --no-cache-dir --no-deps /usr/src/refit \
    && HOME=/tmp NO_GCE_CHECK=true refit demo \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR" \
    && find /tmp -mindepth 1 -delete
# With its queue on, Dask's scheduler can leave a lost worker's tasks queued for good, while the others are idle.
ENV DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION=inf
# gcsfs/__init__.py would otherwise choose its experimental ExtendedGcsFileSystem, which the tests of gs:// do not run.
ENV GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT=false
USER 10001:10001
