# A tag such as v0.2.0 makes a GitHub release with a wheel and a bare binary for each system.
# Nothing is uploaded to a package registry. Run by hand, it only builds.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          # Linux builds in a container with glibc 2.28, so that older systems run the result.
          manylinux: "2_28"
          # On Linux the compiler is given a profile, for which the benchmark needs openssl.
          rustup-components: llvm-tools
          before-script-linux: dnf install -y openssl
          args: --profile dist --out wheels ${{ runner.os == 'Linux' && '--pgo --interpreter python3' || '' }}
      - name: Install the wheel, try it, and pack its binary
        run: |
          python -m pip install --no-index --prefix installed wheels/*.whl
          binary="$(find installed -type f \( -name steadfast -o -name steadfast.exe \))"
          "$binary" check
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            [ "$("$binary" --version)" = "steadfast ${GITHUB_REF_NAME#v}" ]
          fi
          mkdir dist
          cp wheels/*.whl dist
          cp "$binary" .
          tar -czf "dist/steadfast-$TARGET.tar.gz" "$(basename "$binary")" LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum steadfast-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes steadfast-* SHA256SUMS
