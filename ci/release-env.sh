#!/usr/bin/env bash
# Runs a command of compilezoo's environment on another transformers release: ci/release-env.sh 5.12.1 compilezoo check mamba
# Each release gets a folder with its own dependencies. They share one torch, in an environment without transformers.
set -euo pipefail
root="$(cd "$(dirname "$0")/.." && pwd)"
release="${1:?name a transformers release, then a command}"
shift
[[ "$release" =~ ^[0-9][0-9a-z.]*$ ]] || { echo "$release is not a release number" >&2; exit 2; }
home="$root/.venv-history"
pip=("$home/base/bin/python" -m pip install --quiet --disable-pip-version-check)

if [ ! -e "$home/base/.ready" ] || [ "$root/pyproject.toml" -nt "$home/base/.ready" ]; then
    "${PYTHON:-python3}" -m venv "$home/base"
    needs=$("$home/base/bin/python" -c '
import sys, tomllib
needs = tomllib.load(open(sys.argv[1], "rb"))["project"]["dependencies"]
print("\n".join(need for need in needs if not need.startswith(("transformers", "huggingface"))))' "$root/pyproject.toml")
    "${pip[@]}" --constraint "$root/ci/constraints.txt" --requirement <(echo "$needs") >&2
    "${pip[@]}" --constraint "$root/ci/constraints.txt" --no-deps hqq termcolor >&2  # hqq would bring a transformers
    "${pip[@]}" --no-deps --editable "$root" >&2
    touch "$home/base/.ready"
fi
if [ ! -e "$home/$release/.ready" ]; then
    rm -rf "${home:?}/$release"
    "${pip[@]}" --no-compile --no-warn-conflicts --target "$home/$release" "transformers==$release" >&2
    touch "$home/$release/.ready"
fi
# ZOO_RELEASE tells compilezoo to put this script before the commands that it prints.
ZOO_RELEASE="$release" PYTHONPATH="$home/$release${PYTHONPATH:+:$PYTHONPATH}" PATH="$home/base/bin:$PATH" exec "$@"
