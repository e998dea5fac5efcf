name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"] # the oldest that is supported, and the images'
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the user namespaces that bubblewrap needs
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      matrix:
        agent: [coder, reviewer]
    env:
      AGENT: ${{ matrix.agent }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make stage
      - run: docker build --tag agent "cloud-agents/$AGENT"
      - name: The image starts and answers
        run: |
          docker run --detach --name agent --env ALLOW_UNAUTHENTICATED=true --publish 127.0.0.1:8080:8080 agent
          trap 'docker logs agent' EXIT
          curl --fail --retry 30 --retry-delay 1 --retry-all-errors http://127.0.0.1:8080/health
      - name: The sandbox is bubblewrap under the Compose file's options
        if: matrix.agent == 'coder'
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          docker compose --file cloud-agents/deploy/compose.yaml run --build --rm autopilot python -c '
          from cloud_agents.sandbox.factory import open_sandbox
          from cloud_agents.settings import Settings
          open_sandbox(Settings(sandbox="bubblewrap"))'
        env:
          CLOUD_AGENTS_ENV_FILE: /dev/null
      - name: The Coder's image has its tools
        if: matrix.agent == 'coder'
        run: docker exec agent sh -ec 'git --version; bwrap --version; uv --version; npm --version'
