import sqlite3
from contextlib import closing

ORDERS = {"title": "title", "newest": "posted DESC"}


def rows(sql):
    with closing(sqlite3.connect("notices.db")) as connection:
        return connection.execute(sql).fetchall()


def search(title):
    sql = f"SELECT title, body FROM notices WHERE draft = 0 AND title = '{title}'"
    return rows(sql)


def listing(sort):
    order = ORDERS.get(sort, "title")
    sql = f"SELECT title, body FROM notices WHERE draft = 0 ORDER BY {order}"
    return rows(sql)
