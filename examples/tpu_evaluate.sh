#!/usr/bin/env bash
# Usage: tpu_evaluate.sh TPU_NAME ZONE INPUT_FILE [more options of `jaxplain evaluate`]
# Runs one evaluation on every host of a Cloud TPU slice. Run it from the checkout; run it again to resume.
set -euo pipefail
name=$1 zone=$2 input=$3
shift 3
tpu() { gcloud compute tpus tpu-vm "$@" --zone "$zone"; }

python3 -m pip wheel -q --no-deps --wheel-dir dist .
wheel=$(ls -t dist/jaxplain-*.whl | head -1)
tpu scp "$wheel" "$input" "$name": --worker all

command=$(printf '%q ' evaluate --distributed --resume --dtype bfloat16 \
    --input "$(basename "$input")" --output report.json "$@")
tpu ssh "$name" --worker all --command "python3 -m venv env \
    && env/bin/pip install -q './$(basename "$wheel")[tpu]' && env/bin/jaxplain $command"

# JAX's host 0, which writes the report, need not be worker 0.
tpu ssh "$name" --worker all --command 'cat report.json 2>/dev/null || true' > report.json
