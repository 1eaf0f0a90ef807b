name: Checks

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # Mondays: a new release of a dependency can break what has not changed
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Allow the user namespaces that Chromium's sandbox and the full-disk test use
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make setup
      - run: make lint
      - run: make test
      - run: make test-slow

  compat:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        end: [lowest, newest]
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Make room for torch's CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Allow the user namespaces that Chromium's sandbox and the full-disk test use
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make compat ENDS=${{ matrix.end }}
