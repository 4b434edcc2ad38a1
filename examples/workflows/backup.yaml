# yaml-language-server: $schema=../../schemas/json/workflow.json
#
#   kiroku cron add @daily --workflow backup.yaml --input folders=notes,photos --deliver backup.log
name: backup
description: Packs folders, reads each archive back, and keeps the newest few. It needs no model.

inputs:
  folders: # with commas between them
  keep: 7

steps:
  pack:
    for_each: inputs.folders | split(",")
    width: 2
    retries: 2
    backoff: 30s
    env: { FOLDER: "{{ item }}", RUN: "{{ run }}" }
    shell: |
      set -e
      mkdir -p "backups/$FOLDER"
      archive="backups/$FOLDER/$RUN.tar.gz"
      tar -czf "$archive.part" -- "$FOLDER"
      tar -tzf "$archive.part" >/dev/null
      mv "$archive.part" "$archive"

  # Only once every folder has a sound archive. Runs' ids sort by time.
  prune:
    needs: pack
    for_each: inputs.folders | split(",")
    env: { FOLDER: "{{ item }}", KEEP: "{{ inputs.keep | int }}" }
    shell: cd "backups/$FOLDER" && ls -r *.tar.gz | tail -n "+$((KEEP + 1))" | xargs rm -f

  tidy:
    when: always
    shell: rm -f backups/*/*.part

# Only a failure is worth a message.
output: "[SILENT] {{ inputs.folders }} are backed up."
