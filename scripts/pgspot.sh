#!/usr/bin/env bash
# Looks for search_path and privilege faults in the install script.
source scripts/common.sh

# pgspot has no catalog, so it cannot parse an assignment to a row's field. This keeps the expression for it to check.
# Nor does it know a cursor over a dynamic query.
cat sql/schema/*.sql | sed -E 's/OPEN [a-z_]+ FOR EXECUTE/EXECUTE/; s/^( *)[a-z_]+\.[a-z_]+ := /\1PERFORM /' | .build/venv/bin/pgspot
