name: Cloud agents
description: Fixes an issue, or reviews, revises or merges a pull request, with no server.

inputs:
  command:
    description: fix, review, revise, merge, or run (fix, review and revise in one).
    required: true
  number:
    description: The issue or pull request. By default, the one that started the workflow.
    default: ${{ github.event.pull_request.number || github.event.issue.number }}
  repository:
    description: As owner/name.
    default: ${{ github.repository }}
  github-token:
    description: A pull request that is opened with the workflow's own token starts no workflow.
    default: ${{ github.token }}
  strategy:
    description: For fix and run, advice on how to go about it.
    default: ""
  post:
    description: For review and run, whether to post each review.
    default: "true"
  merge:
    description: For run, whether to merge the approved commit.
    default: "false"

outputs:
  exit-code:
    description: 0 for a favourable result, 1 for another, 2 if it did not start, 3 for no result.
    value: ${{ steps.agent.outputs.exit-code }}
  result-file:
    description: The path of a file with the command's --json output.
    value: ${{ steps.agent.outputs.result-file }}
  pr-number:
    description: The pull request that was opened or revised.
    value: ${{ steps.agent.outputs.pr-number }}
  head-sha:
    description: The commit that was tested or reviewed.
    value: ${{ steps.agent.outputs.head-sha }}

runs:
  using: composite
  steps:
    - name: Install
      shell: bash
      run: make --silent -C "$GITHUB_ACTION_PATH/../../.." install
    # A self-hosted runner's packages and kernel settings are left to its owner.
    - name: Allow the sandbox
      if: runner.environment == 'github-hosted' && runner.os == 'Linux' && inputs.command != 'merge'
      shell: bash
      run: |
        if ! command -v bwrap >/dev/null; then
          sudo apt-get update -qq
          sudo apt-get install --yes -qq bubblewrap
        fi
        sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
    - name: Run the agent
      id: agent
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/../../../.venv/bin/python" "$GITHUB_ACTION_PATH/run_agent.py"
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_NUMBER: ${{ inputs.number }}
        INPUT_REPOSITORY: ${{ inputs.repository }}
        INPUT_STRATEGY: ${{ inputs.strategy }}
        INPUT_POST: ${{ inputs.post }}
        INPUT_MERGE: ${{ inputs.merge }}
