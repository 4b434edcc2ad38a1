# yaml-language-server: $schema=../../../schemas/json/workflow.json
#
# One round of dependency-update.yaml. In the next, its agent remembers what it has tried.
inputs: { test: }
env: { TEST: "{{ inputs.test }}" }

steps:
  test:
    shell: sh -c "$TEST" 2>&1
    may_fail: true

  mend:
    needs: test
    if: steps.test.status != "completed"
    agent: "The dependencies were updated, and the tests fail. Mend the code.\n\n{{ steps.test.output }}"

  test-again:
    needs: mend
    shell: sh -c "$TEST"
