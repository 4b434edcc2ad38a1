#!/bin/sh
# Slow, and must not happen twice.
echo "published" >> publish.log
sleep 2
sh total.sh | tee report.txt
