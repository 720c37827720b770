#!/usr/bin/env bash
# Compares the proxy's token estimate with real tokenizers, for docs/guards.md. Debian or Ubuntu only.
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/../../scripts/lib.sh"

PIP_NO_DEPS=1 venv tokens tests/proofs/tokens-requirements.txt
debian_tools debian-faq debian-faq-zh-cn
build_proxy
PYTHONPATH=tests/peers scripts/isolated "$PEERS_DIR/tokens/bin/python" -B tests/proofs/tokens.py
