# A base image plus a Python and the installer. Cells mount their environments into it.
# The SDK drives Docker's classic builder, so nothing here may need BuildKit.
ARG BASE
FROM ${BASE}
USER root
# Where `nvidia` is the default runtime, a build step would get the GPUs and meet the image's demands on the driver.
ENV NVIDIA_VISIBLE_DEVICES=void
COPY tools/ /opt/validator/
ARG PYTHON=""
ARG SYSTEM_PACKAGES=""
ARG COMPILER=""
ARG APT_MIRROR=""
ARG PYTHON_MIRROR=""
RUN ["/bin/sh", "/opt/validator/add-python.sh"]
