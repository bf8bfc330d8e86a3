#!/bin/sh
# rustdoc with JSON output. The switch is set here because, set for cargo, it would rebuild dependencies.
RUSTC_BOOTSTRAP=1 exec rustdoc -Z unstable-options --output-format json "$@"
