# From the clone's root: docker build -f deploy/Dockerfile -t hetcdc:local .
ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS build
ARG EXTRAS=tables,s3
COPY . /src
RUN python -m venv /opt/hetcdc \
    && /opt/hetcdc/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]"
# What users' jobs import, as pip's arguments.
ARG PACKAGES=""
RUN set -f; [ -z "${PACKAGES}" ] || /opt/hetcdc/bin/pip install --no-cache-dir ${PACKAGES}

FROM ${BASE_IMAGE}
COPY --from=build /opt/hetcdc /opt/hetcdc
# A new volume takes the owner of the folder that it covers.
RUN echo 'hetcdc:x:10001:10001::/tmp:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'hetcdc:x:10001:' >>/etc/group \
    && install -d -o 10001 -g 10001 /var/lib/hetcdc /work /etc/hetcdc/credentials /etc/hetcdc/authority
ENV PATH=/opt/hetcdc/bin:${PATH} PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /work
CMD ["hetcdc", "--help"]
