# An image whose containers check their GPUs before their command starts.
#   validator preflight --export preflight.pyz
#   docker build --build-arg IMAGE=your/trainer:1.0 --tag trainer .
#   docker run --gpus all trainer python3 train.py
ARG IMAGE
FROM ${IMAGE}
COPY preflight.pyz /opt/preflight.pyz
# Name the Python that has torch. If the image has an entrypoint of its own, put that first in this list.
ENTRYPOINT ["python3", "/opt/preflight.pyz", "--"]
# A new entrypoint drops the image's CMD, so repeat it here.
CMD ["python3", "train.py"]
