# emutrace with QEMUs that load its plugin. It needs no privileges for `vm`, `hunt` and `replay`.
#   docker build -f images/Dockerfile -t emutrace .
#   docker run --rm -v "$PWD:/work" emutrace replay trace.bundle
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates gcc libc6-dev mmdebstrap \
        python3-venv qemu-user qemu-system-arm qemu-system-misc qemu-system-x86 \
    && rm -rf /var/lib/apt/lists/*
COPY README.md MANIFEST.in pyproject.toml setup.py /src/
COPY emutrace /src/emutrace
COPY images /src/images
COPY launcher /src/launcher
COPY plugins /src/plugins
COPY scripts/write_bindings.py /src/scripts/
RUN python3 -m venv /opt/emutrace \
    && /opt/emutrace/bin/pip install --no-cache-dir '/src[dask]' \
    && rm -rf /src
ENV PATH=/opt/emutrace/bin:$PATH
WORKDIR /work
ENTRYPOINT ["emutrace"]
