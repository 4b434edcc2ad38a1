# yaml-language-server: $schema=../../schemas/json/workflow.json
#
#   kiroku cron add "every 10m" --workflow triage.yaml --deliver urgent.md
name: triage
description: Files each message in inbox/ under a topic, and reports the urgent ones.

steps:
  # With an empty inbox it ends here, and no model is asked.
  new:
    check: mkdir -p inbox && ls inbox | head -n 50 | grep .

  read:
    needs: new
    for_each: steps.new.output
    shell: head -c 20000 "inbox/$NAME"
    env: { NAME: "{{ item }}" }

  # It has no tools, so a message can talk it into nothing but a wrong answer.
  sort:
    needs: read
    for_each: steps.read.output
    tools: []
    retries: 1
    agent: "Sort this message from a customer, and sum it up in one line.\n\n{{ item }}"
    schema:
      type: object
      required: [topic, urgent, summary]
      properties:
        topic: { enum: [bug, billing, other] }
        urgent: { type: boolean }
        summary: { type: string }

  file:
    needs: sort
    for_each: steps.new.output
    shell: mkdir -p "$TOPIC" && mv "inbox/$NAME" "$TOPIC/"
    env: { NAME: "{{ item }}", TOPIC: "{{ steps.sort.output[index].topic }}" }

output: |-
  {% for message in steps.sort.output if message.urgent -%}
  - {{ message.topic }}: {{ message.summary }}
  {% endfor %}
