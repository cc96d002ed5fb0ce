#!/usr/bin/env bash
# Usage: build.sh debug|release DESTINATION   Builds the library, and copies it to where the next build leaves it alone.
source scripts/common.sh

if [[ $1 == release ]]; then
    scripts/cargo.sh build --release
else
    scripts/cargo.sh build --features fault-injection
fi
install -D "${CARGO_TARGET_DIR:-target}/$1/libhookline.so" "$2"
