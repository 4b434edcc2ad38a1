# yaml-language-server: $schema=../../schemas/json/workflow.json
#
#   kiroku cron add "0 7 * * mon-fri" --workflow nightly-report.yaml --input test="cargo test"
name: nightly-report
description: Sums up a repository's new commits and its tests, and publishes that once you agree.

inputs:
  since: yesterday
  test: make test

steps:
  log:
    shell: git log --oneline --since="$SINCE"
    env: { SINCE: "{{ inputs.since }}" }

  tests:
    shell: sh -c "$TEST" 2>&1
    env: { TEST: "{{ inputs.test }}" }
    timeout: 30m
    may_fail: true # Tests that fail belong in the report.

  report:
    needs: [log, tests]
    if: steps.log.output
    tools: [file]
    budget: { steps: 10 }
    agent: |
      Write a short report for the team: what has changed, and whether the tests pass.

      Commits:
      {{ steps.log.output }}

      The tests {{ steps.tests.status }}, and ended with:
      {{ steps.tests.output[-3000:] }}

  sign-off:
    needs: report
    approve: "Publish this?\n\n{{ steps.report.output }}"
    timeout: 12h

  publish:
    needs: sign-off
    shell: printf '%s\n' "$TEXT" > report.md
    env: { TEXT: "{{ steps.report.output }}" }

output: "{{ steps.report.output }}"
