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
      options: --init
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}  # the upgrade test runs the first release's code
      - run: git config --global --add safe.directory "$PWD" && .ci/run

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag fega-sda .
      - name: Each daemon loads on a read-only root, and asks for its settings
        run: |
          docker run --rm --read-only --network none fega-sda sh -ec '
            sda --help
            for daemon in /opt/sda/bin/sda-*; do "$daemon" 2>&1 | grep "SDA_DATABASE_URL: is not set"; done'
