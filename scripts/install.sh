#!/usr/bin/env bash
# Usage: install.sh LIBRARY   Installs the extension into the server of PG_CONFIG, under DESTDIR if that is set.
source scripts/common.sh
shopt -s nullglob

library_dir=${DESTDIR:-}$("$PG_CONFIG" --pkglibdir)
extension_dir=${DESTDIR:-}$("$PG_CONFIG" --sharedir)/extension
version=$(sed -n "s/^default_version = '\(.*\)'/\1/p" hookline.control)
script=.build/hookline--$version.sql
cat sql/schema/*.sql >"$script"

privileged=()
if [[ -z ${DESTDIR:-} && ! (-w $library_dir && -w $extension_dir) ]]; then
    say "the server's folders belong to another user, so copying with sudo"
    privileged=(as_root)
fi
# install makes a new file, where cp would rewrite the one that a running server has mapped.
"${privileged[@]}" install -v -D -m 755 "$1" "$library_dir/hookline.so"
"${privileged[@]}" install -v -D -m 644 -t "$extension_dir" hookline.control "$script" sql/upgrade/hookline--*.sql
say "installed. Add hookline to shared_preload_libraries, restart, and run CREATE EXTENSION hookline."
