#!/usr/bin/env bash
# Trains and attacks every model of results/NAME in runs/NAME, and copies the tables back. It resumes when killed.
# Usage: results/renew.sh studio|street|gtsrb [flags for every stage, such as --data GTSRB/]
set -euo pipefail
name=$1 flags=("${@:2}")
export OMP_NUM_THREADS=1 # sums, and so the weights, depend on the number of threads

stage() { robustsign "$@" --config "$settings" --run "$run" "${flags[@]}"; }

# Never report.html: it holds test images, and GTSRB's photos may not be passed on.
publish() {
  mkdir -p "$1"
  cp "$run"/report.md "$run"/results.csv "$1"
  find "$run" -maxdepth 1 \( -name rejection.csv -o -name envelope.csv \) -exec cp {} "$1" \;
  python results/tables.py "$run" "$1"
}

settings=results/$name/settings.toml run=runs/$name
[[ $name == gtsrb ]] || robustsign render --config "$settings" --run "$run"
stage train-encoder
stage train-baseline all
stage train-encoder --method filter-vae-hardened
stage train-baseline cnn-hardened
stage attack --suite all
publish "results/$name"
if [[ $name == studio ]]; then
  cp -R "$run/models" results/studio
  stage attack --only pgd_transfer,pgd_main,linf_worst
  publish results/studio/protocols
  stage attack --suite road --limit 48
  publish results/studio/road
fi

# Certificates are for the same hardened models, unless a CNN is trained for them by a recipe of its own.
if [[ -f results/$name/certified/settings.toml ]]; then
  settings=results/$name/certified/settings.toml run=$run-certified
  stage train-baseline cnn-hardened
  stage attack --suite certify --no-baselines
else
  flags+=(--data "$run") models=$run/models run=$run-certified
  stage attack --suite certify --model "$models/filter-vae-hardened+spn" --model "$models/cnn-hardened"
fi
publish "results/$name/certified"
