import asyncio
import contextlib
import os
import sqlite3
import uuid

import asyncpg
import psycopg
import pymysql
import pytest
import sqlalchemy
from sqlalchemy.orm import Session

import taskyard

DRIVERS = {"postgres": "postgresql+psycopg", "mysql": "mysql+pymysql"}


def engine(url, **options):
    url = sqlalchemy.make_url(url)
    url = url.set(drivername=DRIVERS.get(url.drivername, url.drivername))
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)


@pytest.fixture
def database(request, tmp_path):
    """The URL of a new database, on the server that a variable names, or else of SQLite."""
    if request.param is None:
        yield f"sqlite:///{tmp_path}/tasks.db"
        return
    server, name = os.environ[request.param], f"python_{uuid.uuid4().hex}"
    with engine(server, isolation_level="AUTOCOMMIT").connect() as admin:
        admin.exec_driver_sql(f"CREATE DATABASE {name}")
        yield f"{server.rpartition('/')[0]}/{name}"
        force = " WITH (FORCE)" if server.startswith("postgres") else ""
        admin.exec_driver_sql(f"DROP DATABASE {name}{force}")


@pytest.fixture
def echo(database, serve, tmp_path):
    """The server has its own process: two SQLite libraries in one ignore each other's locks."""
    (tmp_path / "inbox.toml").write_text(f"inbox = true\ndatabase = '{database}'")
    return taskyard.App(serve("--config", "inbox.toml")[1]).kind("echo")


def mysql(url):
    url = sqlalchemy.make_url(url)
    return pymysql.connect(**url.translate_connect_args(username="user"))


@pytest.mark.parametrize(
    ("database", "connect"),
    [
        (None, lambda url: sqlite3.connect(url.removeprefix("sqlite://"))),
        ("TEST_POSTGRES_URL", psycopg.connect),
        ("TEST_POSTGRES_URL", lambda url: Session(engine(url))),
        ("TEST_MARIADB_URL", mysql),
    ],
    indirect=["database"],
    ids=["sqlite3", "psycopg", "sqlalchemy", "pymysql"],
)
def test_a_task_exists_only_if_its_transaction_commits(echo, database, connect):
    text = "100% 'quoted' :name \\ é"
    with contextlib.closing(connect(database)) as connection:
        dropped = echo.spec(text).to_inbox(connection)
        connection.rollback()
        kept = echo.spec(text).to_inbox(connection)
        connection.commit()
    assert kept.result() == text
    with pytest.raises(taskyard.NotFound):
        dropped.info()
    with pytest.raises(TimeoutError, match=dropped.id):
        dropped.result(timeout=0.1)


@pytest.mark.parametrize("database", ["TEST_POSTGRES_URL"], indirect=True)
@pytest.mark.parametrize("connect", [asyncpg.connect, psycopg.AsyncConnection.connect])
def test_an_async_driver_writes_to_the_inbox(echo, database, connect):
    async def main():
        connection = await connect(database)
        async with connection.transaction():
            handle = await echo.spec(7).to_inbox_async(connection)
        await connection.close()
        return await handle.result_async()

    assert asyncio.run(main()) == 7
