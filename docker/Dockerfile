# One image for Dataflow's workers, the Flex Template launcher, KubeRay and local runs. See docs/clusters.md.
#
#   docker build -f docker/Dockerfile -t IMAGE .

# Its tag must be the version of apache-beam in constraints.txt.
ARG BEAM_IMAGE=apache/beam_python3.11_sdk:2.78.0
ARG LAUNCHER_IMAGE=gcr.io/dataflow-templates-base/python311-template-launcher-base

FROM ${LAUNCHER_IMAGE} AS launcher

FROM ${BEAM_IMAGE}
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY . /opt/tfrecord-pipeline
RUN python -m pip install --no-cache-dir -c /opt/tfrecord-pipeline/constraints.txt \
    "/opt/tfrecord-pipeline[gcp,aws,web,language,fasttext,gigatoken,array_record,kuberay]"

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/tfrecord-pipeline/docker/flex_template.py
# Workers need this entry point. A Flex Template replaces it by itself, and a local run with --entrypoint.
ENTRYPOINT ["/opt/apache/beam/boot"]
