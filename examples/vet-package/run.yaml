# Installs and imports a package, with no model. The package tries to call home, so the last check is meant to fail.
apiVersion: orchestrator.dev/v1alpha1
kind: Run
metadata: {name: vet-colourful}
spec:
  policy: vet-package
  inputs:
    - {from: ./package, to: package}
  script:
    - cp -r package /tmp/source
    - pip install --quiet --no-index --no-build-isolation --target /tmp/site /tmp/source
    - PYTHONPATH=/tmp/site python3 -c 'import colourful; print(colourful.red("it works"))'
    - find /tmp/site -name '*.py' | xargs sha256sum > installed.txt
  outputs: [installed.txt]
  limits: {time: 2m}
  checks:
    - file: installed.txt
    - refusals: {max: 0}
