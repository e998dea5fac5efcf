# Deploys both agents to Cloud Run, and the autopilot if the variable AUTOPILOT_SETTINGS is set.
# `make gcp-setup GITHUB_REPO=owner/name` makes the accounts, and prints the repository variables
# that this needs. Without them, it is skipped.
name: Deploy cloud agents

on:
  push:
    branches: [main]
    paths:
      - cloud-agents/coder/**
      - cloud-agents/deploy/**
      - cloud-agents/reviewer/**
      - cloud-agents/src/**
      - constraints.txt
      - pyproject.toml
      - .github/workflows/deploy-cloud-agents.yml
  workflow_dispatch:

permissions: {}

concurrency: deploy-cloud-agents

jobs:
  deploy:
    if: vars.GCP_PROJECT != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: read
      id-token: write
    strategy:
      fail-fast: false
      # A project's first deploy creates the image repository, and fails if another got there first.
      max-parallel: 1
      matrix:
        agent: ${{ fromJSON(vars.AUTOPILOT_SETTINGS && '["coder", "reviewer", "autopilot"]' || '["coder", "reviewer"]') }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make install
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.GCP_WORKLOAD_IDENTITY_PROVIDER }}
          service_account: agent-deployer@${{ vars.GCP_PROJECT }}.iam.gserviceaccount.com
      - uses: google-github-actions/setup-gcloud@v3
      - name: Deploy
        run: make "deploy-$AGENT"
        env:
          AGENT: ${{ matrix.agent }}
          PROJECT: ${{ vars.GCP_PROJECT }}
          REGION: ${{ vars.GCP_REGION }}
          GITHUB_TOKEN_SECRET: ${{ vars.GCP_TOKEN_SECRET }}
          GITHUB_APP: ${{ vars.GCP_GITHUB_APP }}
          SETTINGS: ${{ vars[format('{0}_SETTINGS', matrix.agent)] }}
          SECRETS: ${{ vars[format('{0}_SECRETS', matrix.agent)] }}
          MAX_INSTANCES: ${{ vars[format('{0}_MAX_INSTANCES', matrix.agent)] }}
          # An account of its own builds, since the project's default one may be an Editor.
          FLAGS: >-
            --build-service-account
            projects/${{ vars.GCP_PROJECT }}/serviceAccounts/agent-builder@${{ vars.GCP_PROJECT }}.iam.gserviceaccount.com
            ${{ vars[format('{0}_FLAGS', matrix.agent)] }}
