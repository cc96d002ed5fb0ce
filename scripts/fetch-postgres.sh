#!/usr/bin/env bash
# Usage: fetch-postgres.sh MAJOR   Installs conda-forge's PostgreSQL under .build, and prints the path of its pg_config.
source scripts/common.sh

prefix=$PWD/.build/postgres/$1
stand_in=$prefix/include/server/xlocale.h
if [[ ! -e $stand_in ]]; then
    conda=$(conda_client) || die "fetching PostgreSQL $1 needs micromamba, mamba or conda"
    say "installing PostgreSQL $1 from conda-forge into $prefix"
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "postgresql=$1" >&2
    # These builds were configured against an old glibc, and some include this header that it had.
    echo '#include <locale.h>' >"$stand_in"
fi
echo "$prefix/bin/pg_config"
