#!/usr/bin/env bash
# Makes the results that the docs show, in runs/, and copies their tables here. It resumes when killed.
# Usage, from the project's root: results/renew.sh [PART...]
# All parts but the studio's need ROBUSTSIGN_TEST_DATA: see docs/development.md.
set -euo pipefail
export OMP_NUM_THREADS=1 # sums, and so the weights, depend on the number of threads
data=${ROBUSTSIGN_TEST_DATA:-}

# Never report.html: it holds test images, and GTSRB's photos may not be passed on.
publish() {
  mkdir -p "results/$2"
  cp "$1/results.csv" "results/$2"
  python results/tables.py "$1" "results/$2"
}

compared() {
  local name=$1 run=runs/$1
  local flags=(--config "results/comparison/$name.toml" --run "$run")
  if [[ $name == gtsrb* ]]; then flags+=(--data "$data/GTSRB"); else robustsign render "${flags[@]}"; fi
  robustsign train-encoder --head spn "${flags[@]}"
  [[ $name == *-paper ]] || robustsign train-baseline cnn kemlp-advtrain fsr "${flags[@]}"
  robustsign attack --suite corruptions --no-baselines "${flags[@]}"
  publish "$run" "comparison/$name"
}

studio() {
  robustsign run --config results/comparison/studio.toml --run runs/studio
  publish runs/studio comparison/studio
  local models=(--model filter-vae+spn --model kemlp-advtrain --model kemlp-doa --model fsr)
  robustsign attack --only pgd_transfer,linf_worst "${models[@]}" --surrogate cnn --run runs/studio
  publish runs/studio comparison/protocols
}

studio-hardened() {
  local models=results/studio/models
  local flags=(--model "$models/cnn-hardened" --model "$models/filter-vae-hardened+spn" --run runs/studio-hardened)
  robustsign render --run runs/studio-hardened
  robustsign attack "${flags[@]}"
  publish runs/studio-hardened studio/hardened
  robustsign attack --suite certify --limit 80 "${flags[@]}"
  publish runs/studio-hardened studio/certified
}

gtsrb-hardened() {
  local flags=(--config results/gtsrb/hardened/settings.toml --data "$data/GTSRB" --run runs/gtsrb-hardened)
  robustsign train-baseline cnn-hardened "${flags[@]}"
  robustsign attack --only linf_worst --model cnn-hardened "${flags[@]}"
  publish runs/gtsrb-hardened gtsrb/hardened
  mkdir -p results/gtsrb/models
  cp -R runs/gtsrb-hardened/models/cnn-hardened results/gtsrb/models
}

street() {
  robustsign render --config results/street/settings.toml --run runs/street
  robustsign train-baseline cnn --config results/street/settings.toml --run runs/street
  python -m benchmarks --run runs/street photos >results/street/photos.md
}

# A supplier's model, hardened with the default settings.
hardened() {
  local model=${1%%:*} threats=${1#*:} run=runs/harden-${1//[:,]/-}
  local flags=(--model "$data/models/$model.onnx" --data "$data/GTSRB" --run "$run")
  [[ $model == strong-30 ]] && flags+=(--resize bicubic)
  robustsign harden --against "$threats" --only clean "${flags[@]}"
  for test in "$run"/hardened/*/{before,after}*/; do
    mkdir -p "results/harden/${run#*harden-}"
    cp "$test/results.csv" "results/harden/${run#*harden-}/$(basename "$test").csv"
  done
}

every=(studio studio-{without,paper,hardened} gtsrb gtsrb-{without,paper,hardened} street)
every+=(strong-30:shadow plain-32:{linf_worst,patchcleanser,"shadow,geometry"})
for part in "${@:-${every[@]}}"; do
  case $part in
  studio | *-hardened | street) "$part" ;;
  *:*) hardened "$part" ;;
  *) compared "$part" ;;
  esac
done
(($#)) || python results/tables.py
