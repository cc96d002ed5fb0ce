#!/usr/bin/env bash
# Usage: cargo.sh COMMAND [ARGUMENT...]   Runs cargo against the server of PG_CONFIG, without cargo-pgrx.
source scripts/common.sh

PGRX_PG_CONFIG_PATH=$(realpath "$(command -v "$PG_CONFIG")")
export PGRX_PG_CONFIG_PATH
exec cargo "$1" --locked --no-default-features --features "pg$(pg_major)" "${@:2}"
