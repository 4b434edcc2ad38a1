#!/bin/sh
tail -n +2 sales.csv | {
    total=0
    while IFS=, read -r item units amount; do
        total=$((total + units))
    done
    echo "Total sales: $total"
}
