# PyPI's torch and FAISS bring their own CUDA libraries; the host supplies only the driver.
FROM python:3.11-slim-trixie

# torch.compile builds its kernels at run time, and Pyserini needs Java 21.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openjdk-21-jdk-headless \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[pyserini]' && rm -rf /src

# New volumes take their owner from these folders.
RUN useradd --create-home --uid 1000 ance && install -d -o ance -g ance /runs /models
USER ance
ENV HF_HOME=/models
WORKDIR /runs
ENTRYPOINT ["ance"]
