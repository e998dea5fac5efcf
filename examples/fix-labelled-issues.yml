# Takes an issue that is given the label `agent` to a reviewed pull request, with no server.
# Copy this to .github/workflows/ of the repository, fill in OWNER, REPO and COMMIT, and add the
# secret GOOGLE_API_KEY. In the repository's settings, let Actions create pull requests.
name: Fix

on:
  issues:
    types: [labeled]

permissions:
  actions: read
  checks: read
  contents: write
  issues: write
  pull-requests: write
  statuses: read

jobs:
  fix:
    if: github.event.label.name == 'agent'
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    concurrency: fix-${{ github.event.issue.number }}
    # No checkout: the Coder makes its own, and runs its code in a sandbox.
    steps:
      - uses: OWNER/REPO/cloud-agents/deploy/action@COMMIT
        with:
          command: run
        env:
          GOOGLE_API_KEY: ${{ secrets.GOOGLE_API_KEY }}
