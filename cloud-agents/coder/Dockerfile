FROM node:24-trixie-slim AS node
FROM golang:1-trixie AS go
FROM rust:1-slim-trixie AS rust

FROM python:3.13-slim-trixie
WORKDIR /app

# Naming the Dockerfile too lets COPY succeed without staged/, so that RUN can say what is wrong.
COPY Dockerfile staged* staged/
RUN test -f staged/constraints.txt \
    || { echo "Nothing is staged: run 'make stage' at the repository's root, then deploy again." >&2; exit 1; }

# What repositories are built and tested with. Add other languages here. uv comes with the package.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git git-lfs tini \
        cmake g++ make pkg-config default-jdk-headless maven \
    && rm -rf /var/lib/apt/lists/*
COPY --from=node /usr/local/bin/ /usr/local/bin/
COPY --from=node /usr/local/include/node/ /usr/local/include/node/
COPY --from=node /usr/local/lib/node_modules/ /usr/local/lib/node_modules/
COPY --from=go /usr/local/go/ /usr/local/go/
COPY --from=rust /usr/local/cargo/ /usr/local/cargo/
COPY --from=rust /usr/local/rustup/ /usr/local/rustup/
RUN useradd --create-home --uid 10001 agent

ENV RUSTUP_HOME=/usr/local/rustup
ENV PATH=/app/venv/bin:/usr/local/go/bin:/usr/local/cargo/bin:$PATH
# The autopilot has both agents in one process: coder,reviewer.
ARG EXTRAS=coder
ARG UV_COMPILE_BYTECODE=1
ARG UV_NO_CACHE=1
RUN python -m venv venv \
    && venv/bin/pip install --no-cache-dir --constraint staged/constraints.txt uv \
    && uv pip install --python venv --constraint staged/constraints.txt "$(ls staged/*.whl)[${EXTRAS}]"

USER 10001
# Not every runtime takes this from /etc/passwd.
ENV HOME=/home/agent
# On Cloud Run files are memory, and the defaults would each let them fill a 4 GiB instance.
ENV CACHE_MAX_MB=1024
ENV WORKSPACE_MAX_MB=2048
# tini reaps the processes that a repository's commands leave behind.
ENTRYPOINT ["tini", "-s", "--"]
CMD ["cloud-agents", "serve", "coder", "--host", "0.0.0.0"]
