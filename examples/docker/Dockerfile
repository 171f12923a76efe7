# Compiles tokenizers in one stage and runs them in a slim image that has neither tokc nor a C compiler.
# From the root of the repository:
#
#     docker build -f examples/docker/Dockerfile -t tokenize .
#     docker run --rm tokenize
#
# With `--platform linux/arm64` on an x86-64 machine, or the reverse, the first stage cross-compiles.

# Both stages need the same version of Python.
ARG PYTHON=3.15

FROM --platform=$BUILDPLATFORM python:${PYTHON}-slim AS build
ARG TARGETARCH
WORKDIR /build
COPY . tokc
RUN pip install --no-cache-dir "./tokc[cross]"
# In your own image, this is your project's pyproject.toml.
COPY examples/docker/pyproject.toml .
RUN tokc build --wheel wheels --target ${TARGETARCH}-linux-gnu

FROM python:${PYTHON}-slim
WORKDIR /app
COPY --from=build /build/wheels wheels
# The second command checks the module on the image's own platform, and fails the build on a difference.
RUN pip install --no-cache-dir --no-index wheels/*.whl && python -m tokc_gpt2
USER nobody
CMD ["python", "-c", "from tokc_gpt2 import tokenizer; print(tokenizer.encode('Hello, world.'))"]
