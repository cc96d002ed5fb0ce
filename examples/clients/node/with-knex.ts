import knex from "knex";

type Order = { id: number; account: string; total: number };

const db = knex({ client: "pg", connection: process.env.DATABASE_URL });

const messageId = await db.transaction(async (trx) => {
  const [order] = await trx<Order>("orders").insert({ account: "acme", total: 2400 }).returning("*");
  const send = "SELECT hookline.send(?, ?, ?, subject => ?) AS id";
  const { rows } = await trx.raw(send, [order.account, "order.paid", order, `order:${order.id}`]);
  return rows[0].id;
});

console.log(messageId);
await db.destroy();
