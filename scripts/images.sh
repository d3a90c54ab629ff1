#!/bin/sh
# Builds all images, tagged TAG (default: the version). With REGISTRY, it pushes them there.
set -eu
cd "$(dirname "$0")/.."
uv=$(command -v uv || echo .tools/bin/uv)
tag=${TAG:-$(.venv/bin/orchestrator --version)}
prefix=${REGISTRY:+$REGISTRY/}
platform=$(docker info --format '{{.Architecture}}')-manylinux_2_36

.venv/bin/orchestrator image build default
.venv/bin/orchestrator image build minimal

mkdir -p build/image
"$uv" export --quiet --frozen --no-dev --no-emit-project --no-header -o build/requirements.txt >/dev/null
install() { "$uv" pip install --quiet --no-compile --python-version 3.11 --python-platform "$platform" "$@"; }
if ! cmp -s build/requirements.txt build/image/requirements.txt; then
    rm -rf build/image/libraries
    install --target build/image/libraries -r build/requirements.txt
    cp build/requirements.txt build/image/
fi
rm -rf build/image/app
"$uv" build --quiet --wheel -o build/wheel --clear
install --target build/image/app --no-deps build/wheel/*.whl
cp helm/Dockerfile build/image/
chmod -R a+rX build/image
docker build --quiet --network none -t "${prefix}orchestrator:$tag" build/image

for name in orchestrator-sandbox orchestrator-sandbox-minimal; do
    docker tag "$name:local" "$prefix$name:$tag"
done
for name in orchestrator orchestrator-sandbox orchestrator-sandbox-minimal; do
    [ -z "$prefix" ] || docker push "$prefix$name:$tag"
    echo "$prefix$name:$tag"
done
