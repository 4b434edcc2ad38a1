# yaml-language-server: $schema=../../schemas/json/workflow.json
#
#   kiroku workflow add dependency-update.yaml
#   kiroku cron add @weekly --workflow dependency-update --input repository=https://… --allow-host …
name: dependency-update
description: Updates a repository's dependencies, mends what that breaks, and pushes a branch once someone agrees.

inputs:
  repository:
  update: { default: npm update, description: The command that updates. }
  test: { default: npm test, description: The command that must then succeed. }
concurrency: { key: "update {{ inputs.repository }}", overlap: skip }
timeout: 3d
env: { REPOSITORY: "{{ inputs.repository }}", UPDATE: "{{ inputs.update }}", CLONE: "clone-{{ run }}" }

steps:
  clone:
    shell: git clone -q -- "$REPOSITORY" "$CLONE"

  # With nothing to update it ends here.
  update:
    needs: clone
    workdir: "clone-{{ run }}"
    check: sh -c "$UPDATE" >/dev/null 2>&1 || exit 2; git status --short | grep .

  mend:
    needs: update
    workdir: "clone-{{ run }}"
    workflow: parts/test-and-mend.yaml
    inputs: { test: "{{ inputs.test }}" }
    until: status == "completed"
    max: 2

  agree:
    needs: mend
    approve: "Push this update?\n{{ steps.update.output }}"

  push:
    needs: agree
    workdir: "clone-{{ run }}"
    shell: git add -A && git commit -qm "Update the dependencies" && git push -q origin HEAD:refs/heads/update-dependencies

  tidy:
    when: always
    shell: rm -rf "$CLONE"
