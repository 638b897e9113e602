# Builds and publishes a release when a tag such as v0.1.0 is pushed. Both registries must know this
# workflow as a trusted publisher, so it holds no token of theirs.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: rustup update stable && rustup target add aarch64-unknown-linux-gnu
      - run: release/build x86_64 aarch64
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
      - run: sha256sum --check SHA256SUMS
      - name: Run code in a sandbox, from the wheel
        run: |
          sudo apt-get update && sudo apt-get install --yes bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          python3 -m venv venv
          venv/bin/pip install --no-index --find-links . portcullis
          venv/bin/portcullis doctor
          venv/bin/python -c "
          from portcullis import secure_sandbox_for_agent
          with secure_sandbox_for_agent() as sbx:
              assert sbx.run_code('6 * 7').text == '42'"

  publish:
    needs: try
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: dist
          path: dist
      - run: mkdir wheels && cp dist/*.whl wheels/
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          packages-dir: wheels
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - run: npm publish ./dist/portcullis-*.tgz
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
