name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: python:3.11-bookworm
      options: --init --privileged --volume /var/lib/containers  # the image is built and run in here
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}  # the upgrade test runs the first release's code
      - run: git config --global --add safe.directory "$PWD" && .ci/run
