# Targets: runtime-cpu (the default), runtime-cuda, devel-cpu and devel-cuda.
#
# The secrets are optional. They carry a site's proxy, package index and certificates into the
# build, and stay out of the image; `make image` fills them from the host's settings.

# Any Debian or Ubuntu whose python3 is 3.11 or later. CUDA's libraries come from wheels.
ARG BASE=debian:trixie-slim

FROM ${BASE} AS python
RUN --mount=type=secret,id=apt,target=/etc/apt/apt.conf.d/99host \
    --mount=type=secret,id=certificates,mode=0444 \
    apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
    && python3 -m venv /opt/lionet
ENV PATH=/opt/lionet/bin:$PATH LANG=C.UTF-8 SINGA_CACHE_DIR=/cache HF_HOME=/cache/huggingface
CMD ["/bin/bash"]

FROM python AS runtime
# Both folders are open to every user, so that `--user` can match the owner of a mounted folder.
RUN useradd --create-home --uid 10001 lionet && install -d -m 1777 /cache /work
WORKDIR /work

FROM python AS devel-cpu
RUN --mount=type=secret,id=apt,target=/etc/apt/apt.conf.d/99host \
    --mount=type=secret,id=certificates,mode=0444 \
    apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends \
        git make pocl-opencl-icd \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
WORKDIR /lionet
COPY . .
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=certificates \
    pip install --no-cache-dir --editable '.[all,docs,test]'

FROM devel-cpu AS devel-cuda
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=certificates \
    pip install --no-cache-dir --editable '.[cuda]'
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS runtime-cuda
ARG EXTRAS
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=certificates \
    --mount=type=bind,target=/mnt \
    pip install --no-cache-dir "/mnt[cuda${EXTRAS:+,$EXTRAS}]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUPY_CACHE_DIR=/cache/cupy
USER 10001

FROM runtime AS runtime-cpu
ARG EXTRAS
RUN --mount=type=secret,id=pip,target=/etc/pip.conf --mount=type=secret,id=certificates \
    --mount=type=bind,target=/mnt \
    pip install --no-cache-dir "/mnt${EXTRAS:+[$EXTRAS]}"
USER 10001
