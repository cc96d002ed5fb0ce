#!/usr/bin/env bash
# Usage: bundle-portal.sh FOLDER   Bundles portal/src and portal/styles. The result is committed, so that a build needs no Node.
source scripts/common.sh

esbuild() { .build/node/node_modules/.bin/esbuild --bundle --minify --log-level=warning "$@"; }

styles=$(esbuild portal/styles/index.css | node -p 'JSON.stringify(require("fs").readFileSync(0, "utf8").trim())')
esbuild portal=portal/src/element.tsx page=portal/src/page.ts --outdir="$1" --target=es2022 --define:STYLES="$styles" \
    --banner:js='/* Generated from portal/src by "make portal". */'
