# Reviews each pull request. Copy this to .github/workflows/ of the repository, and give that:
#   the secret   GOOGLE_API_KEY       a Gemini API key
#   the variable CLOUD_AGENTS_SOURCE  where pip finds cloud-agents: git+https://HOST/OWNER/REPO@COMMIT
name: Review

on:
  pull_request:
    types: [opened, reopened, synchronize, ready_for_review]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: review-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  review:
    # The runs of forks and of Dependabot get neither the secret nor a token that can post.
    if: >-
      !github.event.pull_request.draft
      && github.event.pull_request.head.repo.full_name == github.repository
      && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # No checkout: the Reviewer reads through GitHub's API.
    steps:
      - name: Install
        run: pipx install "${SOURCE:?set the variable CLOUD_AGENTS_SOURCE}"
        env:
          SOURCE: ${{ vars.CLOUD_AGENTS_SOURCE }}
      - name: Review
        run: |
          cloud-agents review "$PULL_REQUEST" --post && status=0 || status=$?
          case $status in
            0) echo "Approved." ;;
            1) echo "::error::The review asks for changes." ;;
            2) echo "::error::The review did not start: see the log." ;;
            *) echo "::error::The review gave no result: see the log." ;;
          esac
          exit "$status"
        env:
          PULL_REQUEST: ${{ github.repository }}#${{ github.event.pull_request.number }}
          GITHUB_TOKEN: ${{ github.token }}
          GOOGLE_API_KEY: ${{ secrets.GOOGLE_API_KEY }}
