FROM python:3.11-slim-bookworm AS build

# Add "local" for the embedded model.
ARG EXTRAS=code,mcp,postgres
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY service service
COPY skills skills
# As a constraint, the lock file fixes versions without bringing in the development tools that it also lists.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint requirements.lock uv \
    && uv venv /opt/skillyard \
    && uv pip install --python /opt/skillyard --constraint requirements.lock ".[${EXTRAS}]"


FROM python:3.11-slim-bookworm

# Debian drops old versions from its archive, so a pin would break the build at each security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home skillyard \
    && install --directory --owner skillyard --group skillyard /app /data
COPY --from=build /opt/skillyard /opt/skillyard

ENV PATH=/opt/skillyard/bin:$PATH \
    SKILLYARD_HOST=0.0.0.0 \
    SKILLYARD_PORT=8000 \
    SKILLYARD_DATA=/data \
    XDG_CACHE_HOME=/data/cache
USER 10001:10001
# Mount skills at /app/skills, and settings at /app/skillyard.toml.
WORKDIR /app
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=30s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['SKILLYARD_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]

# It listens beyond loopback, so it starts only with SKILLYARD_API_KEY, a stored key, or `serve --no-auth`.
ENTRYPOINT ["tini", "--", "skillyard"]
CMD ["serve"]
