import pg from "pg";

type Order = { id: number; account: string; total: number };

// With a pool, take one client for the whole transaction: pool.query may use another connection each time.
const client = new pg.Client(process.env.DATABASE_URL);
await client.connect();

try {
  await client.query("BEGIN");
  const insert = "INSERT INTO orders (account, total) VALUES ($1, $2) RETURNING *";
  const [order] = (await client.query<Order>(insert, ["acme", 2400])).rows;
  const send = "SELECT hookline.send($1, $2, $3, subject => $4) AS id";
  const [message] = (await client.query(send, [order.account, "order.paid", order, `order:${order.id}`])).rows;
  await client.query("COMMIT");
  console.log(message.id);
} finally {
  // This rolls back whatever was not committed.
  await client.end();
}
