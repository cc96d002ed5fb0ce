import os

import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import Json

with psycopg.connect(os.environ["DATABASE_URL"], row_factory=dict_row) as connection, connection.transaction():
    [order] = connection.execute("INSERT INTO orders (account, total) VALUES (%s, %s) RETURNING *", ["acme", 2400])
    [message] = connection.execute(
        "SELECT hookline.send(%s, %s, %s, subject => %s) AS id",
        [order["account"], "order.paid", Json(order), f"order:{order['id']}"],
    )

print(message["id"])
