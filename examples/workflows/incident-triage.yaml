# yaml-language-server: $schema=../../schemas/json/workflow.json
#
#   kiroku workflow add incident-triage.yaml
#
# `kiroku docs gateway` has the two webhooks that let Alertmanager start it, and say that it is over.
name: incident-triage
description: Looks into an alert, waits until it is resolved, and writes a note.

inputs:
  service:
  payload: { default: "", description: The alert. }
  health: { default: "true", description: A command that succeeds once the service is well. }
# Alertmanager repeats an alert for as long as it fires, and says only once that it is resolved.
concurrency: { key: "incident {{ inputs.service }}", overlap: skip }

steps:
  look:
    tools: [file]
    agent: "Say in a few lines what is likely wrong with {{ inputs.service }}. The alert:\n\n{{ inputs.payload }}"

  resolved:
    wait: resolved
    key: "{{ inputs.service }}"
    timeout: 4h

  healthy:
    needs: resolved
    shell: sh -c "$HEALTH"
    env: { HEALTH: "{{ inputs.health }}" }
    until: exit_status == 0
    backoff: 30s
    max: 20

  note:
    needs: [look, healthy]
    when: always
    shell: printf '%s\n' "$NOTE" >> incidents.md
    env: { NOTE: "{{ inputs.service }}: {{ 'over' if steps.healthy.status == 'completed' else 'not over' }}. {{ steps.look.output }}" }
