#!/usr/bin/env bash
# gpu-bundle.sh PYTHON_VERSION MACHINE: downloads the wheels that ci/gpu.sh needs beside torch and transformers.
set -euo pipefail
cd "$(dirname "$0")/.."

python="${PYTHON:-python3}"
target="${ZOO_BUNDLE:-.gpu-bundle}/$1"
mapfile -t needs < <("$python" - <<'END'
import tomllib

with open("pyproject.toml", "rb") as project:
    for need in tomllib.load(project)["project"]["dependencies"]:
        if not need.startswith(("torch", "transformers", "huggingface_hub", "safetensors", "pytest", "ruff")):
            print(need)
END
)
platforms=()
for glibc in manylinux_2_28 manylinux_2_17 manylinux2014; do
    platforms+=(--platform "${glibc}_$2")
done
# A download that breaks off leaves the earlier bundle as it was.
rm -rf "$target.new"
"$python" -m pip download --quiet --disable-pip-version-check --only-binary=:all: --python-version "$1" "${platforms[@]}" \
    --constraint ci/constraints.txt --dest "$target.new" "${needs[@]}"
rm -rf "$target"
mv "$target.new" "$target"
du -sh "$target"
