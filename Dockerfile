# One image for every daemon and for the command `sda`. The chart chooses the program.
ARG PYTHON=python:3.11

FROM ${PYTHON}-bookworm AS build
RUN python -m venv --without-pip /opt/sda
COPY . /source
RUN pip --python /opt/sda/bin/python install --no-cache-dir --constraint /source/constraints.txt /source

FROM ${PYTHON}-slim-bookworm
COPY --from=build /opt/sda /opt/sda
# The second variable keeps the AWS SDK from asking the cloud's metadata address for credentials.
ENV PATH=/opt/sda/bin:$PATH AWS_EC2_METADATA_DISABLED=true
USER 10001:10001
CMD ["sda", "--help"]
