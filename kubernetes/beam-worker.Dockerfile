# Refit's image as a worker of Dataflow, Flink or Spark. They start it through Beam's own `boot`.
# docker build --build-arg IMAGE=REGISTRY/refit:TAG --tag REGISTRY/refit-beam:TAG - < kubernetes/beam-worker.Dockerfile

ARG IMAGE=refit
# The version of apache-beam in constraints/tfx-1.21.txt.
ARG BEAM=apache/beam_python3.13_sdk:2.78.0
FROM $BEAM AS beam

FROM $IMAGE
COPY --from=beam /opt/apache/beam /opt/apache/beam
# Or `boot` makes an environment of its own, without Refit.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# As in Beam's image: `boot` writes to a folder that the runner mounts.
USER 0
ENTRYPOINT ["/opt/apache/beam/boot"]
