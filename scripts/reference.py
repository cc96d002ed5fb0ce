"""Writes docs/reference from what the installed extension says of itself."""

import itertools
import re
from collections.abc import Iterable, Sequence

from tests.harness import ROOT, Cluster, Database, Install

FOLDER = ROOT / "docs/reference"
NOTICE = "<!-- `make reference` writes this page from the installed extension. Change the comments in the source. -->"

# Ordered by OID within a name, as the first overload is the one with the full comment.
FUNCTIONS = r"""
    SELECT proname AS name, pg_get_function_arguments(p.oid) AS arguments, pg_get_function_result(p.oid) AS result,
           obj_description(p.oid, 'pg_proc') AS comment,
           ARRAY(SELECT rolname::text FROM pg_roles r
                 WHERE rolname LIKE 'hookline\_%' AND has_function_privilege(r.oid, p.oid, 'EXECUTE')
                 ORDER BY rolname = 'hookline_admin', rolname) AS roles
    FROM pg_proc p WHERE pronamespace = 'hookline'::regnamespace ORDER BY proname, p.oid"""

COLUMNS = """
    SELECT relname AS relation, relkind = 'c' AS is_type,
           coalesce(obj_description(c.oid, 'pg_class'), obj_description(reltype, 'pg_type')) AS about,
           attname AS name, format_type(atttypid, atttypmod) AS type, col_description(c.oid, attnum) AS comment
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relnamespace = 'hookline'::regnamespace ORDER BY relkind = 'c', relname, attnum"""

PARAMETERS = """
    SELECT name, boot_val, min_val || ' to ' || max_val AS range, context, short_desc
    FROM pg_settings WHERE name LIKE 'hookline.%' ORDER BY name COLLATE "C" """


def prose(text: str | None) -> str:
    return re.sub(r"[\\*<|$]|(?<!\w)_", r"\\\g<0>", text or "")


def code(text: str | None) -> str:
    return f"`{text}`" if text else "none"


def short_types(sql: str) -> str:
    return sql.replace("timestamp with time zone", "timestamptz")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head, *body = ("| " + " | ".join(cells) + " |" for cells in [headings, *rows])
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def signature(name: str, arguments: str, result: str) -> str:
    plain = re.sub(r"( DEFAULT (?:NULL|'[^']*'))::[\w\[\]]+", r"\1", short_types(arguments))
    lines = [f"hookline.{name}("]
    for argument in re.split(r"(?<=, )(?=(?:[^']*'[^']*')*[^']*$)", plain):
        if len(lines[-1] + argument) > 110:
            lines.append("    ")
        lines[-1] += argument
    return "\n".join(line.rstrip() for line in lines) + f")\n  → {short_types(result)}"


def functions(db: Database) -> list[str]:
    parts = [
        "# Functions",
        "All are in the schema `hookline`. Pass optional arguments by name, as in `subject => 'order:7'`.",
    ]
    for name, overloads in itertools.groupby(db.rows(FUNCTIONS), lambda row: row.name):
        first, *others = overloads
        parts += [f"## {name}", f"```\n{signature(name, first.arguments, first.result)}\n```", prose(first.comment)]
        notes = [f"Also: {prose(other.comment)}" for other in others]
        notes.append(f"Roles: {', '.join(map(code, first.roles)) or 'superusers only'}.")
        parts.append("\n".join(f"- {note}" for note in notes))
    return parts


def views(db: Database) -> list[str]:
    parts = ["# Views and types", "All are in the schema `hookline`. Reading a view needs the role `hookline_reader`."]
    for relation, group in itertools.groupby(db.rows(COLUMNS), lambda row: row.relation):
        columns = list(group)
        rows = [(code(column.name), code(short_types(column.type)), prose(column.comment)) for column in columns]
        parts += [
            f"## {relation}" + (" (a type)" if columns[0].is_type else ""),
            prose(columns[0].about),
            table(["Column", "Type", "Meaning"], rows),
        ]
    return parts


def configuration(db: Database) -> list[str]:
    settings = db.rows('SELECT * FROM hookline.settings ORDER BY name COLLATE "C"')
    parameters = [
        (
            code(row.name),
            code(row.boot_val),
            prose(row.short_desc)
            + (f" From {row.range}." if row.range else "")
            + (" Any session may set it." if row.context == "user" else ""),
        )
        for row in db.rows(PARAMETERS)
    ]
    return [
        "# Settings and server parameters",
        "## Settings",
        "These belong to one database. `hookline.configure(name, value)` changes one at commit, and NULL resets it.",
        table(
            ["Name", "Default", "Meaning"],
            [(code(row.name), code(row.default_value), prose(row.description)) for row in settings],
        ),
        "## Server parameters",
        "A superuser sets these (GUCs) in `postgresql.conf` or by `ALTER SYSTEM`, and reloads. None needs a restart.",
        table(["Name", "Default", "Meaning"], parameters),
    ]


def errors(db: Database) -> list[str]:
    codes = db.rows('SELECT * FROM hookline.error_codes ORDER BY code COLLATE "C"')
    return [
        "# Error codes",
        "An error's message starts with its code and a colon, and its hint gives the remedy. Match on the code, which\n"
        "is stable, and not on the rest. A call without the needed role gets PostgreSQL's own `permission denied`.",
        table(
            ["Code", "Usual SQLSTATE", "Meaning"],
            [(code(row.code), row.sqlstate, prose(row.description)) for row in codes],
        ),
    ]


def pages(db: Database) -> dict[str, str]:
    """The text of each page, by file name."""
    writers = [functions, views, configuration, errors]
    return {f"{write.__name__}.md": "\n\n".join([NOTICE, *write(db)]) + "\n" for write in writers}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    with Install() as install, Cluster(install) as cluster:
        for name, text in pages(cluster.start().create_database()).items():
            (FOLDER / name).write_text(text)


if __name__ == "__main__":
    main()
