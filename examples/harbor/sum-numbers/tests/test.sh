#!/bin/bash
# New numbers, so that a command which only prints the first answer gets nothing.
seq 10 > /app/numbers.txt
if [ "$(total)" = 55 ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
