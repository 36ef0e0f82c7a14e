#!/usr/bin/env bash
# Serves an ONNX file from NVIDIA's Triton on this machine alone, without Docker or a GPU. It needs Python 3.11 on Linux.
# Usage: examples/triton/serve.sh MODEL.onnx [PORT]
set -euo pipefail
model=$(realpath "$1") port=${2:-8000}
here=$(dirname "$(realpath "$0")")
home=${TRITON_HOME:-$here/../../runs/triton}

# In an environment of its own, as Triton's wheel wants NumPy 1.
if [[ ! -f $home/installed ]]; then
  python3.11 -m venv "$home/venv"
  "$home/venv/bin/pip" install --quiet nvidia-pytriton==0.7.0 onnxruntime "numpy<2"
  touch "$home/installed"
fi
python=$home/venv/bin/python
packages=$(realpath "$home/venv/lib/python3.11/site-packages")
triton=$packages/pytriton/tritonserver
cp -f "$triton/python_backend_stubs/3.11/triton_python_backend_stub" "$triton/backends/python/"

# The wheel has only the Python backend, so backend.py runs the file.
folder=$home/models-$port/$(basename "$model" .onnx)
rm -rf "$home/models-$port"
mkdir -p "$folder/1"
cp "$here/backend.py" "$folder/1/model.py"
export SERVED_FILE=$model SERVED_PACKAGES=$packages
PYTHONHOME=$("$python" -c "import sys; print(sys.base_prefix)")
LD_LIBRARY_PATH=$("$python" -c "import sysconfig; print(sysconfig.get_config_var('LIBDIR'))")
export PYTHONHOME LD_LIBRARY_PATH

echo "Once it has started, test it with --model http://127.0.0.1:$port/v2/models/$(basename "$folder")"
exec "$triton/bin/tritonserver" --model-repository "$(dirname "$folder")" --backend-directory "$triton/backends" \
  --http-address 127.0.0.1 --http-port "$port" --allow-grpc false --allow-metrics false
