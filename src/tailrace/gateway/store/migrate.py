"""Bringing a database up to this version's tables."""

import secrets

import sqlalchemy as sa

from tailrace.gateway.store.tables import REVISION, installation, metadata
from tailrace.problems import Problem

# Other programs use Alembic too.
IN_EVERY_REVISION = frozenset({"alembic_version", "seats", "keys", "requests"})

_version = sa.Table(
    "alembic_version",
    sa.MetaData(),
    sa.Column("version_num", sa.String(32)),
    sa.PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def has_our_tables(connection: sa.Connection) -> bool:
    return {*sa.inspect(connection).get_table_names()} >= IN_EVERY_REVISION


def is_current(connection: sa.Connection) -> bool:
    return sa.inspect(connection).has_table(_version.name) and connection.scalar(_version.select()) == REVISION


def upgrade(connection: sa.Connection, where: str) -> None:
    if sa.inspect(connection).has_table(_version.name):
        _run_migrations(connection, where)
    else:
        _create_tables(connection)


def _create_tables(connection: sa.Connection) -> None:
    """This gives what all the migrations would, without the time that they take."""
    metadata.create_all(connection, checkfirst=False)
    connection.execute(installation.insert().values(id=secrets.token_hex(4), fingerprint_key=secrets.token_hex(32)))
    _version.create(connection)
    connection.execute(_version.insert().values(version_num=REVISION))


def _run_migrations(connection: sa.Connection, where: str) -> None:
    # Alembic takes longer to import than most commands take to run.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tailrace.gateway.store:migrations")
    try:
        command.upgrade(config, REVISION)
    except CommandError as error:
        raise Problem(f"{where} was written by a newer version of Tailrace; upgrade Tailrace to open it") from error
